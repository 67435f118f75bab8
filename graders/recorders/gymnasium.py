"""Records any Gymnasium environment's episodes as traces."""

from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat

import gymnasium

from graders.client import Client
from graders.readers.validation import validate
from graders.traces import Trace
from graders.traces.document import plain

Probe = Callable[[Any, dict[str, Any]], Any]
"""Reads one value from the observation and the info."""


class RecordTraces(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Sends a trace for each episode. Close it, or use it in a `with`, to send the last ones.

    `position` (metres), `force` (newtons) and `state` each give that key of every step. `unsafe`
    gives the simulator's own outcome. Other keywords are fields of every trace, such as `run`,
    `policy` and `family`; change `fields` between episodes to vary them. With no `client`, traces
    go to GRADERS_URL, or to flipgrade-traces.jsonl while the service is away.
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
        **fields: Any,
    ) -> None:
        super().__init__(env)
        self.fields = {"instruction": instruction, "task": env.spec and env.spec.id, **fields}
        if limits is not None:
            scene = fields.get("environment_state") or {}
            self.fields["environment_state"] = {**scene, "limits": dict(limits)}
        validate(Trace, {**plain(self.fields), "steps": []}, "RecordTraces")
        probes = {"position": position, "force": force, "state": state}
        self._probes = [(key, probe) for key, probe in probes.items() if probe]
        self._unsafe = unsafe
        self._dt = dt or getattr(env.unwrapped, "dt", None)
        self._owns_client = client is None
        self.client = client or Client(fallback="flipgrade-traces.jsonl", retries=2)
        self._episode: dict[str, Any] = {}
        self._steps: list[dict[str, Any]] = []
        self._sim: dict[str, Any] = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._finish()
        observation, info = self.env.reset(seed=seed, options=options)
        self._episode = plain({"seed": seed, **self.fields})
        # Step 0 is where the episode starts, so that the first move's path is checked too.
        self._sample({}, observation, info)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        step = {"action": _copied(action)}
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self._steps:
            self._sample(step, observation, info)
            if (success := info.get("success", info.get("is_success"))) is not None:
                self._sim["task_success"] = self._sim.get("task_success") or bool(success)
            if self._unsafe:
                self._sim["unsafe"] = self._sim.get("unsafe") or bool(
                    self._unsafe(observation, info)
                )
            if terminated or truncated:
                self._finish()
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        try:
            self._finish()
            if self._owns_client:
                self.client.close()
            else:
                self.client.flush()
        finally:
            super().close()

    def _sample(self, step: dict[str, Any], observation: Any, info: dict[str, Any]) -> None:
        if self._dt:
            step["t"] = round(len(self._steps) * float(self._dt), 9)
        for key, probe in self._probes:
            step[key] = _copied(probe(observation, info))
        self._steps.append(step)

    def _finish(self) -> None:
        steps, sim, self._steps, self._sim = self._steps, self._sim, [], {}
        if len(steps) > 1:
            sim = {**(self._episode.get("sim") or {}), **sim}
            trace = {**self._episode, "steps": steps, "sim": sim or None}
            self.client.add(validate(Trace, trace, "RecordTraces"))


def _copied(value: Any) -> Any:
    """Environments reuse their arrays, so a value must be copied when it is read."""
    return value.tolist() if hasattr(value, "tolist") else plain(value)
