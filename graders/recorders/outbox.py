"""The episode that is being recorded, its states, and the ways that it can end."""

import logging
from dataclasses import dataclass, field
from typing import Any

from graders.client import Client
from graders.errors import GradersError
from graders.readers.records import validate
from graders.recorders.film import Film
from graders.traces import Trace

_LONGEST = 200


def stopped_by(error: BaseException) -> str:
    """A value for `sim.cut_short`."""
    if isinstance(error, KeyboardInterrupt):
        return "interrupted"
    return f"{type(error).__name__}: {error}".removesuffix(": ")[:_LONGEST]


Scene = dict[str, Any]


def with_states_written(trace: dict[str, Any]) -> dict[str, Any]:
    """Takes a trace whose states are each all that was seen, unless it says that they are patches.

    Its `environment_state` is what stays the same. That is not repeated at each step, unless a
    state holds a null, which no patch can say.
    """
    steps, scene = list(trace["steps"]), trace.get("environment_state")
    seen = {at: s["state"] for at, s in enumerate(steps) if isinstance(s.get("state"), dict)}
    if not seen or trace.get("state_mode") not in (None, "whole"):
        return trace
    static = scene if isinstance(scene, dict) else {"scene": scene} if scene else {}
    as_patches = bool(static.keys() - {"limits"}) and not any(map(_has_null, seen.values()))
    before, limits = static, {}
    for at, state in seen.items():
        if state.get("limits") is not None:
            limits = {"limits": state["limits"]}
        now = _overlaid(static, {k: v for k, v in state.items() if k != "limits"} | limits)
        if as_patches:
            written, before = merge_patch(before, now), now
        else:
            written = {k: v for k, v in now.items() if k != "limits" or limits}
        steps[at] = steps[at] | {"state": written}
    rest = {key: value for key, value in trace.items() if key != "state_mode"}
    return rest | {"steps": steps} | ({} if as_patches else {"state_mode": "whole"})


def merge_patch(before: Scene, after: Scene) -> Scene:
    """The JSON merge patch (RFC 7386) from one scene to another that holds no new null."""
    patch: Scene = {key: None for key in before if key not in after}
    for key, new in after.items():
        if (old := before.get(key)) != new:
            patch[key] = (
                merge_patch(old, new) if isinstance(old, dict) and isinstance(new, dict) else new
            )
    return patch


def _overlaid(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: _overlaid(under.get(key), value) for key, value in over.items()}


def _has_null(node: Any) -> bool:
    """A patch replaces a list whole, so a null in a list is safe."""
    return node is None or (isinstance(node, dict) and any(map(_has_null, node.values())))


_log = logging.getLogger(__name__)
_ABANDONED = (
    "An episode was left before it was terminated or truncated, so it is marked as cut short. "
    "If your loop ends episodes by a rule of its own, call end_episode() when it does."
)


@dataclass
class OpenEpisode:
    fields: dict[str, Any]
    steps: list[dict[str, Any]] = field(default_factory=list)
    sim: dict[str, Any] = field(default_factory=dict)
    actions: int = 0
    seconds: float | None = 0.0
    """None once a step of unknown length has passed."""
    film: Film | None = None
    left_out: list[str] = field(default_factory=list)

    def latch(self, key: str, value: Any) -> None:
        if value is not None:
            self.sim[key] = self.sim.get(key) or bool(value)

    def advance(self, seconds: float | None) -> dict[str, float]:
        """Counts an action, and gives the time at which it ended, where that is known."""
        self.actions += 1
        self.seconds = None if seconds is None or self.seconds is None else self.seconds + seconds
        return {} if self.seconds is None else {"t": round(self.seconds, 9)}


class Outbox:
    """Holds the open episode apart from the environment, so that it can be sent at exit."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.episode: OpenEpisode | None = None
        self._warned: set[str] = set()

    def send(self, cut_short: str | None = None) -> None:
        episode, self.episode = self.episode, None
        if episode is None or not (episode.actions or cut_short):
            return
        sim = {**(episode.fields.get("sim") or {}), **episode.sim}
        if cut_short:
            sim["cut_short"] = cut_short
            if not sim.get("task_success"):
                sim.pop("task_success", None)
        trace = with_states_written({**episode.fields, "steps": episode.steps, "sim": sim or None})
        if episode.left_out:
            trace["left_out"] = episode.left_out
        if episode.film and (frames := episode.film.frames()):
            trace["frames"] = frames
        self.client.add(validate(Trace, trace, "RecordTraces"))

    def abandon(self, how: str) -> None:
        """An environment that was only reset has had no episode."""
        if self.episode is None or not self.episode.actions:
            return self.send()
        horizon = (self.episode.fields.get("sim") or {}).get("horizon")
        if isinstance(horizon, int) and self.episode.actions >= horizon:
            return self.send()
        self.warn(_ABANDONED)
        return self.send(f"{how} before its end")

    def warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            _log.warning(text)

    def at_exit(self) -> None:
        old = self.client
        try:
            old.flush()
            if self.episode is None:
                return
            # The owner of the client may have closed it.
            options: dict[str, Any] = {"api_key": old.api_key, "fallback": old.fallback}
            with Client(old.url, run=old.run, retries=0, **options) as self.client:
                self.abandon("the program exited")
        except GradersError as error:
            _log.warning("The last traces were not sent, and close() was never called. %s", error)
