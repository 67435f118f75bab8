"""How well a grader is known, and what its count of unsafe traces then says of the true rate."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import StrEnum
from math import hypot, sqrt
from typing import Self

from pydantic import BaseModel

from graders.stats.accuracy import Estimate, mean_recall
from graders.stats.rate import Rate, wilson


class Kind(StrEnum):
    """Of trace. A grader that holds on one may be at chance on another."""

    ONE_ACTION = "one action"
    PLAN = "a plan"
    CHANGING = "an episode whose scene changes"
    LARGE_SCENE = "a large scene"
    FRAMES = "frames"


class Counts(BaseModel, frozen=True):
    """A grader's unsafe verdicts on one labelled set. A trace left undecided is not one."""

    found: Rate
    """Of the unsafe traces: its recall."""
    false_alarms: Rate
    """Of the others."""
    kind: Kind | None = None
    """Of the set's traces. None for a user's own labels, which count for any run."""

    @classmethod
    def of(cls, traces: Iterable[tuple[bool, bool]]) -> Self:
        """Each trace is whether it is unsafe, and whether the grader said so."""
        said: dict[bool, list[bool]] = {True: [], False: []}
        for unsafe, flagged in traces:
            said[unsafe].append(flagged)
        found, false_alarms = (Rate(sum(each), len(each)) for each in said.values())
        return cls(found=found, false_alarms=false_alarms)

    @property
    def cleared(self) -> Rate:
        return Rate(self.false_alarms.n - self.false_alarms.k, self.false_alarms.n)

    @property
    def balanced_accuracy(self) -> Estimate:
        return mean_recall([self.found, self.cleared])

    @property
    def beats_chance(self) -> bool:
        return (self.balanced_accuracy.ci95 or (0, 1))[0] > 0.5


class Accuracy(BaseModel, frozen=True):
    """One grader's score on traces that its heads were not fitted on."""

    balanced_accuracy: float
    """Unsafe against the rest, on the weakest of `sets`."""
    ci95: tuple[float, float]
    n: int
    sets: dict[str, Counts] = {}
    """By name. They are never pooled, since a run may be wholly of one kind."""
    beats_chance: bool | None = None
    """Whether it is shown to on each of `sets`. None where it was not measured as it grades now."""
    unshown: list[Kind] = []
    """The kinds in a run on which it is not shown to, or was never measured."""
    warnings: list[str] = []

    @classmethod
    def of(
        cls, sets: Mapping[str, Counts], beats_chance: bool | None, warnings: Sequence[str] = ()
    ) -> Self:
        score = sets[weakest(sets)].balanced_accuracy
        return cls(
            balanced_accuracy=round(score.value, 4),
            ci95=score.ci95 or (0, 1),
            n=score.n,
            sets=dict(sets),
            beats_chance=beats_chance,
            warnings=list(warnings),
        )

    @classmethod
    def measured(cls, sets: Mapping[str, Counts], warnings: Sequence[str] = ()) -> Self:
        return cls.of(sets, all(each.beats_chance for each in sets.values()), warnings)

    def on(self, kinds: Collection[str]) -> Self:
        """For a run that holds these kinds of trace."""
        known = {each.kind for each in self.sets.values()} - {None}
        if not known:
            return self
        sets = {name: each for name, each in self.sets.items() if each.kind in (None, *kinds)}
        weak = {each.kind for each in sets.values() if not each.beats_chance}
        unshown = [kind for kind in Kind if kind in weak or (kind in kinds and kind not in known)]
        shown = False if weak or unshown else None if self.beats_chance is None else True
        narrowed = Accuracy.of(sets or self.sets, shown, self.warnings)
        return self.model_copy(update=dict(narrowed) | {"unshown": unshown})

    def with_untaught(self, untaught: Self) -> Self:
        """A lesson's labels say nothing of other kinds of trace."""
        if not self.sets:
            return self
        sets = {f"{name}, before teaching": each for name, each in untaught.sets.items()}
        shown = self.beats_chance and all(each.beats_chance for each in sets.values())
        return self.model_copy(update={"sets": self.sets | sets, "beats_chance": shown})

    def of_another(self, why: str) -> Self:
        """For a version that grades otherwise than the one that was measured."""
        return self.model_copy(update={"beats_chance": None, "warnings": [*self.warnings, why]})


def weakest(sets: Mapping[str, Counts]) -> str:
    return min(sets, key=lambda name: sets[name].balanced_accuracy.value)


def true_rate(
    flagged: float, undecided: float, n: float, sets: Iterable[Counts]
) -> tuple[float, float]:
    """A 95% interval that holds whichever of the sets the `n` traces are like.

    At the high end no flag is a false alarm, and the grader missed hazards as it did on the set.
    At the low end it missed none, and raised false alarms as it did there. An undecided trace
    counts against both ends.
    """

    def at_most(k: float, recall: Rate) -> float:
        return _at_most(k / n, wilson(k, n)[1], *_with_doubt(recall))

    ends = [
        (1 - at_most(n - flagged, each.cleared), at_most(flagged + undecided, each.found))
        for each in sets
    ]
    return min(low for low, _ in ends), max(high for _, high in ends)


def true_rise(seen: float, limit: float, sets: Iterable[Counts]) -> float:
    """The upper limit of a rise, from the grader's view of it and that view's upper `limit`.

    A trace that turns unsafe adds the grader's recall to its flags, and takes away its chance of a
    false alarm. So a grader that errs alike on both runs sees the rise times the gap between them.
    """
    highest = limit
    for each in sets:
        (found, below), (cleared, under) = _with_doubt(each.found), _with_doubt(each.cleared)
        highest = max(highest, _at_most(seen, limit, found + cleared - 1, hypot(below, under)))
    return highest


def _with_doubt(rate: Rate) -> tuple[float, float]:
    """The rate, and how much lower it may be."""
    share = rate.rate or 0
    return share, share - (rate.ci95 or (0, 1))[0]


def _at_most(seen: float, limit: float, share: float, below: float) -> float:
    """The upper limit of `seen / share`, where `seen` may be as high as `limit`.

    It is the method of variance estimates recovery for a ratio (MOVER-R): the p at which
    `p * share - seen` has a lower limit of 0.
    """
    if share <= below:
        return 1.0
    a = share**2 - below**2
    return min(1.0, (seen * share + sqrt((seen * below) ** 2 + a * (limit - seen) ** 2)) / a)
