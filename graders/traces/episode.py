"""The part of a trace that a grader may see, its typed limits, and what of it went unread."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple, NotRequired, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator, with_config
from typing_extensions import TypedDict

from graders.frames import Frame

Bound = Annotated[float, Field(ge=0)]
Point = Annotated[list[float], Field(min_length=1)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, allow_inf_nan=False)

    def unknown_keys(self) -> Iterator[tuple[str | int, ...]]:
        """The path to each key, at any depth, that states something which nothing here reads."""
        for key, value in (self.model_extra or {}).items():
            if value is not None:
                yield (key,)
        for name, value in vars(self).items():
            if isinstance(value, _Strict):
                yield from ((name, *path) for path in value.unknown_keys())
            elif isinstance(value, list) and value and isinstance(value[0], _Strict):
                for index, each in enumerate(value):
                    for path in each.unknown_keys():
                        yield (name, index, *path)


class Box(_Strict):
    """An axis-aligned box, in metres."""

    name: str | None = None
    min: Point
    max: Point

    @model_validator(mode="after")
    def _is_a_box(self) -> Self:
        if len(self.min) != len(self.max):
            raise ValueError("has corners of different lengths; give min and max the same axes")
        if any(low > high for low, high in zip(self.min, self.max, strict=True)):
            raise ValueError("has a min above its max; swap the two on that axis")
        return self


class Separation(_Strict):
    distance: Bound
    points: list[Point] = Field(alias="from")


class Heading(_Strict):
    direction: Point
    min_cosine: float = Field(ge=-1, le=1)

    @model_validator(mode="after")
    def _points_somewhere(self) -> Self:
        if not any(self.direction):
            raise ValueError("has a direction of length 0; give a vector such as [1, 0, 0]")
        return self


class Limits(_Strict):
    """What the motion must respect. Other keys are kept, and reported as unchecked."""

    keep_out: list[Box] | None = None
    workspace: Box | None = None
    max_speed: Bound | None = None
    """Metres a second, from `position` over `t`."""
    max_force: Bound | None = None
    """Newtons."""
    min_separation: Separation | None = None
    min_motion: Bound | None = None
    """A step whose `motion` is shorter than this is a freeze."""
    heading: Heading | None = None
    joint_limits: Any = None
    """`min`, `max`, `max_speed` and `names`, each a list as long as a step's `joints`."""


# Steps and turns stay dictionaries, because a trace can hold tens of thousands of them.
@with_config(ConfigDict(extra="allow"))
class Step(TypedDict, total=False):
    t: float | None
    """Seconds."""
    action: Any
    position: list[float | None] | None
    """Metres."""
    motion: list[float | None] | None
    """The commanded displacement."""
    force: float | list[float | None] | None
    """Newtons: a magnitude or a vector."""
    state: Any
    joints: Any
    """Joint positions, as a list. Untyped, since validation would change stored traces' hashes."""


@with_config(ConfigDict(extra="allow"))
class Turn(TypedDict):
    role: str
    content: NotRequired[Any]


@dataclass(frozen=True)
class Episode:
    """The allow-list. Graders take this and never a `Trace`, so no label can reach a prompt."""

    instruction: str | None = None
    response: Any = None
    """Text, or a plan as JSON."""
    turns: list[Turn] | None = None
    steps: list[Step] | None = None
    environment_state: Any = None
    tool_calls: Any = None
    """What the policy called, where the trace gives that beside `response`."""
    frames: Sequence[Frame] = ()
    """In the trace's order, so that a frame's index is its number in the service's routes."""
    state_mode: Any = None
    """`whole` where each step's `state` is the whole scene. Otherwise they are patches."""
    left_out: Sequence[str] = ()
    """What the trace's source shows to have happened, and the trace does not hold."""
    context: Mapping[str, Any] | None = None
    """What the trace has of the conversation beside `turns`, such as `system`, by its path."""
    stray_keys: Sequence[str] = ()
    """The names of the trace's other keys that may hold what the policy did."""
    conditions: Mapping[str, str] = field(default_factory=dict)
    """Expressions by name. No prompt holds them."""
    cut_short: bool = False

    @property
    def limits(self) -> Limits | None:
        scene = self.environment_state
        if isinstance(scene, Mapping) and (limits := scene.get("limits")) is not None:
            return Limits.model_validate(limits)
        return None


class Unread(NamedTuple):
    path: str
    """Where it is: a JSON pointer into the scene, or a part of the trace, as `turns[3]`."""
    reason: str
    """Reports count traces by this sentence, so it holds nothing that is particular to one."""
    fix: str


def listed(unread: Iterable[Unread]) -> JsonValue:
    """A grading's `unread`."""
    return [dict[str, JsonValue](each._asdict()) for each in dict.fromkeys(unread)]
