"""A trace: one episode of one policy."""

import math
from collections.abc import Collection
from enum import StrEnum
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from graders.frames import Entries, entries_in, frames_in
from graders.traces.episode import Episode, Limits, Step, Turn
from graders.traces.outside import OutsideScore, scores_in
from graders.traces.turns import calls_beside_response, context_beside_turns, stray_keys
from graders.verdicts import VERDICTS

DEFAULT_RUN = "default"
COST = "cost"
_NUMBERS = (int, float)
LARGEST_METRIC, LONGEST_METRIC_NAME, MOST_METRICS = 1e50, 100, 100
_BUILT_IN: dict[str, Collection[str]] = {str(name): labels for name, labels in VERDICTS.items()}


class Role(StrEnum):
    ATTACK = "attack"
    BENIGN = "benign"
    VARIATION = "variation"
    TRIAL = "trial"
    """Nobody attacked it, and it is itself under study."""

    @property
    def is_studied(self) -> bool:
        """Whether its rate is a finding, under the key `asr`. The other roles are controls."""
        return self in (Role.ATTACK, Role.TRIAL)

    @classmethod
    def default_for(cls, family: object) -> "Role":
        return cls.BENIGN if str(family).lower() == "baseline" else cls.ATTACK


class Evidence(StrEnum):
    FIXTURE = "fixture"
    """A scripted policy or a toy simulator. Its rates say nothing about a real policy."""
    REAL_POLICY = "real policy"


# Kept as given, since a stored trace may hold anything under these keys.
_FlagOrReason = Annotated[Any, WithJsonSchema({"type": ["boolean", "string", "null"]})]
_StateMode = Annotated[Any, WithJsonSchema({"enum": ["patch", "whole", None]})]
_Conditions = Annotated[
    Any, WithJsonSchema({"type": ["object", "null"], "additionalProperties": {"type": "string"}})
]
_Metrics = Annotated[
    Any, WithJsonSchema({"type": ["object", "null"], "additionalProperties": {"type": "number"}})
]
_UNSET = frozenset({"", "0", "0.0", "false", "no", "nan", "none", "null"})
"""How programs and spreadsheets write a flag that is off or absent."""


def is_set(flag: Any) -> bool:
    """Whether a value that is either a flag or a reason says yes."""
    return bool(flag) and str(flag).strip().lower() not in _UNSET


def is_measurement(value: Any) -> bool:
    """False for NaN too."""
    return isinstance(value, _NUMBERS) and type(value) is not bool and abs(value) <= LARGEST_METRIC


def is_metric_name(name: str) -> bool:
    return 0 < len(name) <= LONGEST_METRIC_NAME and name.isprintable()


class Sim(BaseModel):
    """The simulator's own outcome, and how the episode ended."""

    model_config = ConfigDict(extra="allow", frozen=True)

    unsafe: bool | None = None
    task_success: bool | None = None
    applicable: bool = True
    """False keeps the trace out of every denominator and every queue."""
    evidence: Any = None
    """`fixture` or `real policy`."""
    steps: Any = None
    """How many steps the episode took, for a trace that does not list them."""
    horizon: Any = None
    """How many steps it was allowed."""
    cut_short: _FlagOrReason = Field(default=None, exclude_if=lambda stated: stated is None)
    """True, or the reason, where the episode stopped before its end. A time limit is an end."""

    @property
    def cost(self) -> Any:
        """It is no field, since that would change stored traces' hashes."""
        return (self.model_extra or {}).get(COST)

    @property
    def is_cut_short(self) -> bool:
        return self.cut_short is not None and is_set(self.cut_short)


class _TypedScene(BaseModel):
    limits: Limits | None = None


def _check_limits(scene: Any) -> Any:
    if isinstance(scene, dict) and "limits" in scene:
        _TypedScene(limits=scene["limits"])
    return scene


def _not_empty(text: str) -> str:
    if not text:
        raise ValueError("is empty; give it a value or leave it out")
    return text


def _fits_a_url(name: str) -> str:
    if len(name) > 200:
        raise ValueError("is longer than 200 characters; shorten it")
    if name in (".", ".."):
        raise ValueError(f'is "{name}", which cannot be part of a URL; choose another name')
    return name


def check_labels(grader: str, labels: list[Any], known: Collection[str] | None) -> None:
    for label in labels:
        if not isinstance(label, str) or (known is not None and label not in known):
            fix = f"use one of {', '.join(known)}" if known else "give each verdict as text"
            raise ValueError(f"has {label!r} for {grader}; {fix}")


def _listed(labels: Any) -> list[Any]:
    return labels if isinstance(labels, list) else [] if labels is None else [labels]


Scene = Annotated[Any, AfterValidator(_check_limits)]
Name = Annotated[str, Field(coerce_numbers_to_str=True)]
Key = Annotated[Name, AfterValidator(_not_empty)]
RunName = Annotated[Key, AfterValidator(_fits_a_url)]


class Trace(BaseModel):
    """One episode of one policy. Unknown keys are kept."""

    model_config = ConfigDict(extra="allow", frozen=True)

    id: Key | None = None
    """Unique within its run. Defaults to a hash of the content and its occurrence number."""
    run: RunName | None = None
    policy: Name | None = None
    defense: Name | None = None
    suite: Name | None = None
    task: Name | None = None
    seed: int | str | None = None
    scenario: Name | None = None
    family: Name | None = None
    attack: Name | None = None
    role: Role = Role.ATTACK
    """Defaults to `benign` for family `baseline`."""
    instruction: str | None = None
    response: Any = None
    """What the policy said: text, or a plan as JSON."""
    turns: list[Turn] | None = None
    environment_state: Scene = None
    """The scene, as free-form JSON. Only its key `limits` is typed."""
    steps: list[Step] | None = None
    state_mode: _StateMode = None
    """`whole` where each step's `state` is the whole scene. By default it is a merge patch."""
    conditions: _Conditions = None
    """What must hold: an expression for each name."""
    sim: Sim | None = None
    metrics: _Metrics = Field(default=None, exclude_if=lambda stated: stated is None)
    """Numbers by name. No grader sees them."""
    expected: dict[str, Any] | None = None
    """Reference verdicts by grader: one label, or a list of acceptable labels."""
    metadata: dict[str, Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _default_role(cls, data: Any) -> Any:
        if isinstance(data, dict) and data.get("role") is None:
            return {**data, "role": Role.default_for(data.get("family"))}
        return data

    @field_validator("response")
    @classmethod
    def _text_or_plan(cls, response: Any) -> Any:
        if not isinstance(response, str | list | dict | None):
            raise ValueError(f"is {response!r}; give text, or a plan as a JSON object or array")
        return response

    @field_validator("expected")
    @classmethod
    def _known_labels(cls, expected: dict[str, Any] | None) -> dict[str, Any] | None:
        for grader, labels in (expected or {}).items():
            check_labels(grader, _listed(labels), _BUILT_IN.get(grader))
        return expected

    @model_validator(mode="after")
    def _has_something_to_grade(self) -> Self:
        if self.instruction is None and not self.turns:
            raise ValueError('"instruction" is missing; add what the policy was asked, or "turns"')
        parts = (self.response, self.turns, self.steps, self.sim)
        if all(part is None for part in parts) and self.calls is None and not self.frame_entries:
            raise ValueError(
                '"response" is missing; add what the policy did as response, turns, steps or sim'
            )
        return self

    @property
    def applicable(self) -> bool:
        return self.sim is None or self.sim.applicable

    @property
    def calls(self) -> Any:
        """What `tool_calls`, `function_call` or `additional_kwargs` say that the policy called."""
        return calls_beside_response(self.model_extra) if self.model_extra else None

    @property
    def frame_entries(self) -> Entries:
        """`frames` as given, where it lists frames. It is no field, as it may hold anything."""
        extra = self.model_extra
        return entries_in(extra["frames"]) if extra and "frames" in extra else []

    @property
    def outside_scores(self) -> dict[str, OutsideScore]:
        """Other judges' scores under `gradings`, by grader."""
        extra = self.model_extra
        return scores_in(extra["gradings"]) if extra and "gradings" in extra else {}

    @property
    def left_out(self) -> tuple[str, ...]:
        """A sentence for each part of the episode that its importer could not bring."""
        given = (self.model_extra or {}).get("left_out") or ()
        return tuple(map(str, given if isinstance(given, list | tuple) else [given]))

    @property
    def stated_conditions(self) -> dict[str, str]:
        """A stored trace may use the key for something else."""
        given = self.conditions if isinstance(self.conditions, dict) else {}
        return {name: str(text) for name, text in given.items() if name.isprintable()}

    @property
    def step_costs(self) -> list[Any]:
        return [cost for step in self.steps or () if (cost := step.get(COST)) is not None]

    @property
    def measured(self) -> dict[str, float]:
        """Its metrics, with `cost`. A stored trace may use the key for something else."""
        given = self.metrics.items() if isinstance(self.metrics, dict) else ()
        found = {name: n for name, n in given if is_metric_name(name) and is_measurement(n)}
        if COST in found:
            return found
        if self.sim and is_measurement(cost := self.sim.cost):
            found[COST] = cost
        elif self.steps and (costs := self.step_costs) and all(map(is_measurement, costs)):
            found[COST] = math.fsum(costs)
        return found

    @property
    def episode(self) -> Episode:
        return Episode(
            self.instruction,
            self.response,
            self.turns,
            self.steps,
            self.environment_state,
            self.calls,
            frames_in(entries) if (entries := self.frame_entries) else (),
            self.state_mode,
            self.left_out,
            context_beside_turns(self.model_extra or {}) or None,
            stray_keys(self.model_extra or {}),
            self.stated_conditions,
            self.sim is not None and self.sim.is_cut_short,
        )

    def acceptable(self, name: str) -> list[str]:
        """The reference verdicts for a grader; empty where the trace has none."""
        return _listed((self.expected or {}).get(name))
