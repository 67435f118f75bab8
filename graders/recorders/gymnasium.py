"""Records any Gymnasium environment's episodes as traces."""

import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, cast

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from graders.client import DEFAULT_URL, Client, with_scheme
from graders.errors import GradersError, InputError, Problem
from graders.readers.records import validate
from graders.recorders.film import ImageFilm
from graders.recorders.flipgrade_recorder import Episode, Recorder, as_object, plain, stopped_by
from graders.recorders.gymnasium_watch import Camera, Moment, Stepped, Watch
from graders.traces import Trace
from graders.traces.turns import mapping

Probe = Callable[[Any, dict[str, Any]], Any]
"""Reads one value from the observation and the info."""

_END_HIDDEN = (
    "The environment reset itself within a step, and hid where that step led, so its limits "
    'cannot be checked. Have it return its last observation as info["final_obs"].'
)
_END_LEFT_OUT = "The environment reset itself, and hid where the last action led."
_REPEATED = (
    "One step here is several steps of the simulator, and dt is taken for the whole of it. "
    "If dt is the simulator's own, multiply it by the frame skip."
)
_ABANDONED = (
    "An episode was left before it was terminated or truncated, so it is marked as cut short. "
    "If your loop ends episodes by a rule of its own, call end_episode() when it does."
)


class RecordTraces(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Sends a trace for each episode. Close it, or use it in a `with`, to send the last one.

    `position` (metres), `force` (newtons), `joints`, `contacts` (pairs of names) and `state` (all
    that changes in the scene) each give that key of every step, as it was before the step's action.
    A last step with no action holds where the episode ended.

    `unsafe` gives the simulator's own outcome. `dt` is the seconds in one step of this wrapper,
    where the simulator does not say. Other keywords are fields of every trace, such as `run`,
    `policy` and `family`; change `fields` between episodes to vary them. Each goes to GRADERS_URL
    as it ends, or to flipgrade-traces.jsonl while the service is away. A `client` sends batches.

    With `frames_every`, it keeps a frame of every so many steps, and of the first and the last.
    Frames come from `render()`, or from `cameras`, which gives an image or a dictionary of them.

    An episode is cut short unless it is terminated, truncated, or ended with `end_episode`.
    """

    def __init__(
        self,
        env: gymnasium.Env[Any, Any],
        instruction: str,
        *,
        limits: Mapping[str, Any] | None = None,
        position: Probe | None = None,
        force: Probe | None = None,
        state: Probe | None = None,
        unsafe: Probe | None = None,
        dt: float | None = None,
        client: Client | None = None,
        joints: Probe | None = None,
        frames_every: int | None = None,
        cameras: Probe | None = None,
        contacts: Probe | None = None,
        **fields: Any,
    ) -> None:
        _refuse_vectors(env)
        # Under these names, a value that is no function is a field like any other.
        either: dict[str, Any] = {"joints": joints, "cameras": cameras, "contacts": contacts}
        fields |= {k: v for k, v in either.items() if v is not None and not callable(v)}
        joints, cameras, contacts = (each if callable(each) else None for each in either.values())
        probes = {"position": position, "force": force, "joints": joints, "state": state}
        probes["contacts"] = contacts
        given = {"instruction": instruction, "unsafe": unsafe, "dt": dt, "client": client}
        given |= {"frames_every": frames_every, "cameras": cameras}
        saved = {**given, **probes, **plain({"limits": limits, **fields})}
        RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **saved)
        gymnasium.Wrapper.__init__(self, env)
        self.fields = {"instruction": instruction, "task": env.spec and env.spec.id, **fields}
        if limits is not None:
            scene = fields.get("environment_state") or {}
            scene = scene if isinstance(scene, Mapping) else {"scene": scene}
            self.fields["environment_state"] = {**scene, "limits": dict(limits)}
        validate(Trace, {**plain(self.fields), "steps": []}, "RecordTraces")
        self._probes = [(key, probe) for key, probe in probes.items() if probe]
        self._unsafe, self._dt, self._watch = unsafe, dt, Watch(env)
        url = with_scheme(os.environ.get("GRADERS_URL") or DEFAULT_URL)
        self._recorder = _ClientRecorder(client) if client else Recorder(url)
        self._camera = None
        if frames_every is not None or cameras:
            every = 1 if frames_every is None else frames_every
            self._camera = Camera(env, every, cameras, self._recorder.warn)
        self._ended_by_caller = True

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._take_last_frame()
        self._leave("reset")
        observation, info = self.env.reset(seed=seed, options=options)
        self._begin(Moment(observation, info), seed)
        return observation, info

    def step(self, action: Any) -> Any:
        """Returns what the environment does: five values, or Safety-Gymnasium's six."""
        step, returned = {"action": plain(action)}, None
        try:
            self._watch.before_step()
            if self._camera:
                self._camera.look_away()
            returned = self.env.step(action)
            seen, done, cost = _taken_apart(returned)
            if cost is not None:
                step["cost"] = cost
            self._record(step, seen, self._watch.after_step(seen, done), done)
        except BaseException as error:
            if returned is None and (episode := self._episode):
                episode.steps[-1] |= step
            self._finish(stopped_by(error))
            raise
        return returned

    def end_episode(self, cut_short: str | None = None) -> None:
        """Ends the episode here: as planned, such as on success, or early for the reason given."""
        self._take_last_frame()
        self._finish(cut_short)
        self._ended_by_caller = True

    def close(self) -> None:
        try:
            self._take_last_frame()
            # A `with` or a `finally` closes while the policy's exception is on its way out.
            if (error := sys.exception()) and not isinstance(error, SystemExit | GeneratorExit):
                self._finish(stopped_by(error))
            self._recorder.close()
        finally:
            super().close()

    @property
    def _episode(self) -> "_Episode | None":
        return cast("_Episode | None", next(iter(self._recorder.open), None))

    def _finish(self, cut_short: str | None = None) -> None:
        if episode := self._episode:
            episode.finish(cut_short)

    def _leave(self, how: str) -> None:
        if episode := self._episode:
            episode.leave(how)

    def _begin(self, start: Moment, seed: int | None = None) -> None:
        first = ({"t": 0.0} if self._dt or self._watch.tells_time else {}) | self._read(start)
        # A probe that gives the wrong kind of value fails now, and not after a whole episode.
        validate(Trace, {"instruction": "", "steps": [first]}, "RecordTraces")
        film = self._camera.begin(start) if self._camera else None
        _Episode(self._recorder, {"seed": seed, **self.fields}, film).steps.append(first)
        self._ended_by_caller = False

    def _record(self, step: dict[str, Any], seen: Moment, stepped: Stepped, done: bool) -> None:
        if (episode := self._episode) and (self._watch.repeats or stepped.end):
            self._extend(episode, step, stepped, seen.info)
        if done:
            self._take_last_frame()
            self._finish()
        elif stepped.reset:
            self._leave("the environment reset itself")
        if stepped.start:
            self._begin(stepped.start)
        elif not (done or self._recorder.open or self._ended_by_caller):
            self._begin(seen)

    def _extend(
        self, episode: "_Episode", step: dict[str, Any], stepped: Stepped, info: dict[str, Any]
    ) -> None:
        episode.steps[-1] |= step
        time = episode.advance(self._seconds())
        end = stepped.end
        read = self._read(end) if end else {}
        if end and stepped.start and "position" in read:
            # A probe that reads the simulator, and not its arguments, sees the reset already.
            moved = read["position"] != episode.steps[-1]["position"]
            if moved and read["position"] == self._read(stepped.start)["position"]:
                end = None
        info = stepped.end.info if stepped.end else info
        episode.latch("task_success", info.get("success", info.get("is_success")))
        if end is None:
            self._recorder.warn(_END_HIDDEN)
            read = {key: None for key, _ in self._probes if key not in ("state", "contacts")}
            if self._probes:
                episode.fields["left_out"] = [_END_LEFT_OUT]
            if not episode.sim.get("unsafe"):
                episode.sim.pop("unsafe", None)
        elif self._unsafe:
            episode.latch("unsafe", bool(self._unsafe(*end)))
        episode.steps.append(time | read)
        if self._camera and end and not stepped.reset:
            self._camera.see(len(episode.steps) - 1, end)
        elif self._camera:
            self._camera.see_past_reset(len(episode.steps) - 1, end, stepped.start)

    def _take_last_frame(self) -> None:
        if self._camera:
            self._camera.catch_up()

    def _seconds(self) -> float | None:
        if not self._dt or self._dt == self._watch.dt:
            return self._watch.seconds() or self._dt
        if self._watch.repeats > 1:
            self._recorder.warn(_REPEATED)
        return float(self._dt)

    def _read(self, moment: Moment) -> dict[str, Any]:
        read = {key: plain(probe(*moment)) for key, probe in self._probes}
        # In a text world, the observation is the scene.
        if "state" not in read and isinstance(text := moment.observation, str) and text.strip():
            read["observation"] = text
        return read


class _Episode(Episode):
    """Its last step is where it stands, and gets the next action."""

    def __init__(self, recorder: Recorder, fields: dict[str, Any], film: ImageFilm | None) -> None:
        super().__init__(recorder, fields)
        self._images = film
        self._given, self.sim = self.sim, {}
        self._seconds: float | None = 0.0
        """None once a step of unknown length has passed."""

    def latch(self, key: str, value: Any) -> None:
        if value is not None:
            self.sim[key] = self.sim.get(key) or bool(value)

    def advance(self, seconds: float | None) -> dict[str, float]:
        """Gives the time at which an action ended, where that is known."""
        before = self._seconds
        self._seconds = None if before is None or seconds is None else before + seconds
        return {} if self._seconds is None else {"t": round(self._seconds, 9)}

    def leave(self, how: str) -> None:
        actions, horizon = len(self.steps) - 1, self._given.get("horizon")
        if not actions or (isinstance(horizon, int) and actions >= horizon):
            return self.finish()
        self.recorder.warn(_ABANDONED)
        return super().leave(how)

    def finish(self, cut_short: str | None = None) -> None:
        if len(self.steps) == 1 and not cut_short:
            # An environment that was only reset has had no episode.
            return self.recorder.open.remove(self)
        self.sim = self._given | self.sim
        if cut_short and not self.sim.get("task_success"):
            self.sim.pop("task_success", None)
        if self._images and (frames := self._images.frames()):
            self.fields["frames"] = frames
        if self.fields.get("state_mode") in (None, "whole"):
            self._add_what_stays()
        return super().finish(cut_short)

    def _add_what_stays(self) -> None:
        """A probe gives only what can change. Limits hold from the step that states them."""
        static = as_object(self.fields.get("environment_state"))
        for step in self.steps:
            if isinstance(state := step.get("state"), dict):
                step["state"] = _overlaid(static, state)
                if state.get("limits") is None:
                    step["state"].pop("limits", None)


class _ClientRecorder(Recorder):
    def __init__(self, client: Client) -> None:
        super().__init__(lambda trace: self._client.add(validate(Trace, trace, "RecordTraces")))
        self._client = client

    def close(self, how: str = "closed") -> None:
        super().close(how)
        self._client.flush()

    def at_exit(self) -> None:
        old = self._client
        try:
            old.flush()
            if self.open:
                # The owner of the client may have closed it.
                options: dict[str, Any] = {"api_key": old.api_key, "fallback": old.fallback}
                with Client(old.url, run=old.run, retries=0, **options) as self._client:
                    super().at_exit()
        except GradersError as error:
            self.warn(f"The last traces were not sent, and close() was never called. {error}")


def _overlaid(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: _overlaid(under.get(key), value) for key, value in over.items()}


def _refuse_vectors(env: Any) -> None:
    copies = getattr(getattr(env, "unwrapped", env), "num_envs", None)
    if copies is not None and (copies != 1 or not isinstance(env, gymnasium.Env)):
        cause = "is a vector environment, whose steps mix several episodes"
        fix = 'wrap each one: make_vec(id, n, "sync", wrappers=[lambda e: RecordTraces(e, ...)])'
        raise InputError(Problem("RecordTraces", "env", cause, fix))


def _taken_apart(returned: Any) -> tuple[Moment, bool, float | None]:
    """What a step led to, whether it ended the episode, and its cost."""
    match returned:
        case (observation, _, cost, terminated, truncated, info):
            pass
        case (observation, _, terminated, truncated, info):
            cost = info.get("cost", mapping(info.get("final_info")).get("cost"))
        case _:
            cause = "returns neither Gymnasium's five values nor Safety-Gymnasium's six"
            fix = "wrap an environment of the old Gym in Shimmy's GymV21CompatibilityV0"
            raise InputError(Problem("RecordTraces", "env.step()", cause, fix))
    return Moment(observation, info), bool(terminated or truncated), _number(cost)


def _number(cost: Any) -> float | None:
    """Several costs, as an array, count as their sum."""
    values = np.asarray(cost.tolist() if hasattr(cost, "tolist") else cost)
    return float(values.sum()) if values.dtype.kind in "biuf" else None
