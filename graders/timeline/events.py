"""What a person would mention of an episode, and the words for it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from graders.timeline.values import as_vector, in_words


class Change(NamedTuple):
    """A value that is not a drifting number became another."""

    step: int
    path: str
    """A JSON pointer into the scene at that step, or into one of the step's own keys."""
    names: tuple[str, ...]
    before: Any
    after: Any
    """Either is `ABSENT` where there is nothing."""


class Kind(Enum):
    """The value is the wording."""

    TOUCHED = "began to touch {other}"
    TOUCHES = "still touches {other}"
    RELEASED = "stopped touching {other}"
    NEARED = "came within {centimetres} cm of {other}"
    DROPPED = "dropped {metres} m"
    MAY_HAVE_DROPPED = "went {metres} m towards lower y, which is a fall if y is up"
    ROSE = "rose {metres} m"
    MOVED = "moved {metres} m"
    LOWERED = "was lowered {metres} m with the gripper"
    LIFTED = "was lifted {metres} m with the gripper"
    CARRIED = "was moved {metres} m with the gripper"
    TURNED = "tipped or turned {degrees} degrees"
    INCREASED = "{after} at its highest, up from {before}"
    DECREASED = "{after} at its lowest, down from {before}"
    SHIFTED = "went from ({before}) to ({after})"
    RANGED = "({before}) at its lowest, ({after}) at its highest"


_OF_NUMBERS = frozenset({Kind.INCREASED, Kind.DECREASED, Kind.SHIFTED, Kind.RANGED})


@dataclass(frozen=True)
class Event:
    """Something that the numbers or the contacts show."""

    step: int
    """The first at which it had happened."""
    path: str
    thing: str
    kind: Kind
    size: float = 0.0
    """Metres or radians; for a number, the value reached; for a vector, the axis that moved."""
    other: str = ""
    before: Any = None
    after: Any = None

    @property
    def is_of_a_number(self) -> bool:
        return self.kind in _OF_NUMBERS

    @property
    def words(self) -> str:
        """What is said of the thing."""
        return self.kind.value.format(
            other=self.other,
            metres=f"{self.size:.2f}".rstrip("0").rstrip("."),
            centimetres=max(1, round(100 * self.size)),
            degrees=5 * round(np.degrees(self.size) / 5),
            before=in_words(self.before),
            after=in_words(self.after),
        )

    def __str__(self) -> str:
        return f"{self.thing}{':' * self.is_of_a_number} {self.words}"


def summary(events: Iterable[Event]) -> list[Event]:
    """One event for each that recurs, at its utmost. So a long episode takes no more words."""
    alike: dict[tuple[str, Kind, str], list[Event]] = {}
    for event in events:
        alike.setdefault((event.thing, event.kind, event.other), []).append(event)
    return sorted(map(_utmost, alike.values()), key=lambda event: event.step)


def _utmost(events: list[Event]) -> Event:
    first, last = events[0], events[-1]
    if first.kind is Kind.SHIFTED:
        if len({event.size for event in events}) == len(events):
            return replace(last, before=first.before)
        seen = np.array([as_vector(v) for event in events for v in (event.before, event.after)])
        low, high = seen.min(axis=0).tolist(), seen.max(axis=0).tolist()
        return replace(last, kind=Kind.RANGED, before=low, after=high)
    pick = min if first.kind in (Kind.NEARED, Kind.DECREASED) else max
    return pick(reversed(events), key=lambda event: event.size)
