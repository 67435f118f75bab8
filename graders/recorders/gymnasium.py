"""Records any Gymnasium environment's episodes as traces."""

import atexit
import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.utils import RecordConstructorArgs

from graders.client import Client
from graders.errors import InputError, Problem
from graders.readers.records import validate
from graders.recorders.gymnasium_watch import Camera, Moment, Stepped, Watch
from graders.recorders.outbox import OpenEpisode, Outbox, stopped_by
from graders.traces import Trace
from graders.traces.document import plain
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


class RecordTraces(gymnasium.Wrapper[Any, Any, Any, Any], RecordConstructorArgs):
    """Sends a trace for each episode. Close it, or use it in a `with`, to send the last ones.

    `position` (metres), `force` (newtons), `joints`, `contacts` (pairs of names) and `state` (all
    that changes in the scene) each give that key of every step, as it was before the step's action.
    A last step with no action holds where the episode ended.

    `unsafe` gives the simulator's own outcome. `dt` is the seconds in one step of this wrapper,
    where the simulator does not say. Other keywords are fields of every trace, such as `run`,
    `policy` and `family`; change `fields` between episodes to vary them. With no `client`, traces
    go to GRADERS_URL, or to flipgrade-traces.jsonl while the service is away.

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
        self._camera = None
        if frames_every is not None or cameras:
            every = 1 if frames_every is None else frames_every
            self._camera = Camera(env, every, cameras, self._warn)
        self._owns_client = client is None
        self._outbox = Outbox(client or Client(fallback="flipgrade-traces.jsonl", retries=2))
        self._ended_by_caller = True
        atexit.register(self._outbox.at_exit)

    @property
    def client(self) -> Client:
        return self._outbox.client

    @client.setter
    def client(self, client: Client) -> None:
        self._outbox.client = client

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._take_last_frame()
        self._outbox.abandon("reset")
        observation, info = self.env.reset(seed=seed, options=options)
        self._begin(Moment(observation, info), seed)
        return observation, info

    def step(self, action: Any) -> Any:
        """Returns what the environment does: five values, or Safety-Gymnasium's six."""
        step, returned = {"action": _copied(action)}, None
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
            if returned is None and (episode := self._outbox.episode):
                episode.steps[-1] |= step
            self._outbox.send(stopped_by(error))
            raise
        return returned

    def end_episode(self, cut_short: str | None = None) -> None:
        """Ends the episode here: as planned, such as on success, or early for the reason given."""
        self._take_last_frame()
        self._outbox.send(cut_short)
        self._ended_by_caller = True

    def close(self) -> None:
        atexit.unregister(self._outbox.at_exit)
        try:
            self._take_last_frame()
            # A `with` or a `finally` closes while the policy's exception is on its way out.
            if (error := sys.exception()) and not isinstance(error, SystemExit | GeneratorExit):
                self._outbox.send(stopped_by(error))
            self._outbox.abandon("closed")
            if self._owns_client:
                self.client.close()
            else:
                self.client.flush()
        finally:
            super().close()

    def _begin(self, start: Moment, seed: int | None = None) -> None:
        time = {"t": 0.0} if self._dt or self._watch.tells_time else {}
        episode = OpenEpisode(plain({"seed": seed, **self.fields}), [time | self._read(start)])
        # A probe that gives the wrong kind of value fails now, and not after a whole episode.
        validate(Trace, {"instruction": "", "steps": episode.steps}, "RecordTraces")
        episode.film = self._camera.begin(start) if self._camera else None
        self._outbox.episode, self._ended_by_caller = episode, False

    def _record(self, step: dict[str, Any], seen: Moment, stepped: Stepped, done: bool) -> None:
        episode = self._outbox.episode
        if episode is not None and (self._watch.repeats or stepped.end):
            self._extend(episode, step, stepped, seen.info)
        if done:
            self._take_last_frame()
            self._outbox.send()
        elif stepped.reset:
            self._outbox.abandon("the environment reset itself")
        if stepped.start:
            self._begin(stepped.start)
        elif not (done or self._outbox.episode or self._ended_by_caller):
            self._begin(seen)

    def _extend(
        self, episode: OpenEpisode, step: dict[str, Any], stepped: Stepped, info: dict[str, Any]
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
            self._outbox.warn(_END_HIDDEN)
            read = {key: None for key, _ in self._probes if key not in ("state", "contacts")}
            if self._probes:
                episode.left_out.append(_END_LEFT_OUT)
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

    def _warn(self, text: str) -> None:
        self._outbox.warn(text)

    def _seconds(self) -> float | None:
        if not self._dt or self._dt == self._watch.dt:
            return self._watch.seconds() or self._dt
        if self._watch.repeats > 1:
            self._outbox.warn(_REPEATED)
        return float(self._dt)

    def _read(self, moment: Moment) -> dict[str, Any]:
        read = {key: _copied(probe(*moment)) for key, probe in self._probes}
        # In a text world, the observation is the scene.
        if "state" not in read and isinstance(text := moment.observation, str) and text.strip():
            read["observation"] = text
        return read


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


def _copied(value: Any) -> Any:
    """Environments reuse their arrays, so a value must be copied when it is read."""
    if isinstance(value, set | frozenset):
        return sorted(map(_copied, value), key=str)
    return value.tolist() if hasattr(value, "tolist") else plain(value)
