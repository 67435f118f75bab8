"""Reviewers' labels, what several on one trace come to, and how far a grader agrees with them."""

import hashlib
import json
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from difflib import SequenceMatcher
from enum import StrEnum
from itertools import combinations
from typing import IO, Annotated, Any, NamedTuple, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    ValidationError,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from graders.readers.cells import read_date
from graders.readers.normalise import GRADERS, LABELS
from graders.readers.records import DEFAULT_LIMITS, SizeLimits, validate
from graders.readers.spelling import Vocabulary
from graders.readers.tables import fields_of
from graders.readers.traces import Warnings, read_records
from graders.reports.report import Agreement, ReviewerAgreement
from graders.spec import Description
from graders.stats.accuracy import Comparison, kappa
from graders.stats.rate import Rate
from graders.traces.trace import Key, Name, RunName
from graders.verdicts import VERDICTS, Grader

UNSURE = "UNSURE"
Seed = Annotated[int, Field(ge=0, lt=2**31)]
_MOST_PAIRS = 20


class Sampling(StrEnum):
    RANDOM = "random"
    """Drawn at random and labelled without sight of any verdict. Only these correct a rate."""
    TRIAGE = "triage"
    """Picked for a disagreement or low confidence."""
    MANUAL = "manual"
    """Picked in any other way."""


def name_key(name: str) -> str:
    """Equal for names that differ only in case, spacing, encoding or invisible characters."""
    visible = "".join(each for each in name if unicodedata.category(each) != "Cf")
    return " ".join(unicodedata.normalize("NFKC", visible).casefold().split())


def is_retyped(one: str, other: str) -> bool:
    """Whether a name corrects or completes another. Numbers and initials tell people apart."""
    a, b = (name_key(name).split() for name in (one, other))
    if [c for c in "".join(a) if c.isdigit()] != [c for c in "".join(b) if c.isdigit()]:
        return False
    return "".join(a) == "".join(b) or all(map(_is_mistyped, a, b))


def _is_mistyped(a: str, b: str) -> bool:
    """Cut short, off by a letter or by two that changed places, or if it is long nearly equal."""
    start = _shared(a, b)
    end = _shared(a[start:][::-1], b[start:][::-1])
    x, y = a[start : len(a) - end], b[start : len(b) - end]
    slip = max(len(x), len(y)) == 1 or (len(x) == 2 and x == y[::-1])
    near = max(len(a), len(b)) > 2 and (slip or SequenceMatcher(None, a, b).ratio() >= 0.8)
    return near or start == min(len(a), len(b))


def _shared(a: str, b: str) -> int:
    """The length of the start that they have in common."""
    return next((at for at, each in enumerate(a) if b[at : at + 1] != each), len(a))


def question_hash(grader: Description) -> str | None:
    """Of what a reviewer is asked: the question, the verdicts' meanings and the parts shown.

    None for a built-in or an outside grader, whose question is fixed. Databases and label files
    hold these, so their form never changes.
    """
    if grader.name in VERDICTS or grader.outside:
        return None
    words = [grader.question, *(f"{k} {v}" for k, v in sorted(grader.verdicts.items()))]
    asked = json.dumps([*(text.split() for text in words), sorted(set(grader.reads))])
    # The letter keeps a spreadsheet from taking it for a number.
    return "q" + hashlib.sha256(asked.encode()).hexdigest()[:12]


class Label(BaseModel):
    """What a reviewer says a grader's verdict on one trace should be."""

    run: RunName | None = None
    id: Key
    """The trace's id."""
    grader: Annotated[str, BeforeValidator(GRADERS.label)]
    verdict: Annotated[str, BeforeValidator(LABELS.label)]
    """One of that grader's verdicts, or UNSURE."""
    sampling: Annotated[Sampling, BeforeValidator(Vocabulary(Sampling).label)] = Sampling.MANUAL
    seed: Seed | None = None
    """Of the random audit that drew the trace."""
    reviewer: Name | None = None
    """Behind keys, the service sets it to the name of the key."""
    note: Name | None = None
    labelled_at: datetime | None = None
    outdated: bool = False
    """The trace has another scene now, or the grader another question. It is not counted."""
    on_behalf_of: Name | None = None
    """The reviewer whom the label named, where another's key brought it in."""
    question: Name | None = None
    """What a rubric or a plug-in asked. Default: the question of the run's verdicts."""
    question_hash: Name | None = None
    """Names that question with its verdicts and the parts that it reads. It overrides the text."""

    @field_validator("labelled_at", mode="wrap")
    @classmethod
    def _in_utc(cls, given: Any, as_iso: ValidatorFunctionWrapHandler) -> datetime | None:
        # So short a number is no count of seconds since 1970, but it may be a date.
        short = str(given).replace(".", "", 1).isdigit() and len(str(given).partition(".")[0]) < 9
        try:
            moment: datetime | None = read_date(str(given)) if short else as_iso(given)
        except ValidationError:
            moment = read_date(str(given))
        if moment and not 1970 < moment.year < 9999:
            raise ValueError(f"is in the year {moment.year}; give the time of the review")
        return moment and moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)

    @model_validator(mode="after")
    def _is_a_verdict_of_its_grader(self) -> Self:
        """Only the service knows the verdicts of a grader that is not built in."""
        if self.verdict.upper() == UNSURE:
            self.verdict = UNSURE
        elif self.grader in VERDICTS and self.verdict not in VERDICTS[Grader(self.grader)]:
            use = ", ".join(VERDICTS[Grader(self.grader)])
            raise ValueError(f'"verdict" is "{self.verdict[:60]}"; use one of {use} or {UNSURE}')
        return self

    def signed_by(self, key_name: str, key: Callable[[str], str] = name_key) -> Self:
        named = self.on_behalf_of or self.reviewer
        own = not named or key(named) == key(key_name)
        names = {"reviewer": key_name, "on_behalf_of": None if own else named}
        return self.model_copy(update=names)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump() | {
            "labelled_at": self.labelled_at and self.labelled_at.isoformat()
        }


class LabelReceipt(BaseModel):
    accepted: int
    duplicates: int
    warnings: list[str] = []


class LabelPage(BaseModel):
    items: list[Label]
    next: str | None


_KEYS = Vocabulary(Label.model_fields)


def read_labels(
    stream: IO[bytes], source: str, warnings: Warnings, limits: SizeLimits = DEFAULT_LIMITS
) -> Iterator[tuple[str, Label]]:
    """The labels of a JSON, JSONL or CSV file, each with its place."""
    for record in read_records(stream, source, limits, columns=_KEYS, required=["verdict"]):
        fields = fields_of(record, _KEYS, limits, warnings.at(record.place))
        if isinstance(fields, dict):
            fields = {key: value for key, value in fields.items() if value is not None}
        yield record.place, validate(Label, fields, record.place)


class ReviewerId(NamedTuple):
    """Tells one reviewer from another."""

    name: str = ""
    imported: bool = False
    """The name is a file's word and no key's, so it cannot replace that key's own labels."""
    seat: str = ""
    """The browser, for a reviewer who gave no name."""


class Opinion(NamedTuple):
    verdict: str
    reviewer: str | None = None
    on_behalf_of: str | None = None
    seat: str | None = None
    key: str | None = None
    """What tells the name from others. Default: its `name_key`."""

    @property
    def voice(self) -> ReviewerId:
        name = self.key or name_key(self.on_behalf_of or self.reviewer or "")
        return ReviewerId(name, bool(self.on_behalf_of), "" if name else self.seat or "")

    @property
    def signature(self) -> str | None:
        return f"{self.on_behalf_of} (imported)" if self.on_behalf_of else self.reviewer


class Consensus(NamedTuple):
    verdict: str
    disputed: bool
    """As many reviewers call the trace unsafe as call it safe."""


def last_words(oldest_first: Iterable[Opinion]) -> tuple[Opinion, ...]:
    """Each reviewer's latest, oldest first."""
    latest: dict[ReviewerId, Opinion] = {}
    for opinion in oldest_first:
        if opinion.seat:
            # Whoever gives a name halfway through is still the same reviewer.
            latest.pop(ReviewerId(seat=opinion.seat), None)
        latest.pop(opinion.voice, None)
        latest[opinion.voice] = opinion
    return tuple(latest.values())


def consensus(opinions: Sequence[Opinion], is_unsafe: Callable[[str], bool | None]) -> Consensus:
    """The majority on unsafe against safe, or on a tie the latest. Takes `last_words`.

    Leaving a tie out would take the hard traces out of a random sample.
    """
    verdicts = [each.verdict for each in reversed(opinions)]
    decided = [verdict for verdict in verdicts if is_unsafe(verdict) is not None]
    if not decided:
        return Consensus(next((v for v in verdicts if v != UNSURE), UNSURE), False)
    votes = Counter(map(is_unsafe, decided))
    # `max` returns the first of equals, which is the latest.
    verdict = max(decided, key=lambda each: (votes[is_unsafe(each)], decided.count(each)))
    disputed = votes[True] == votes[False]
    return Consensus(decided[0] if disputed else verdict, disputed)


def agreement_of(
    grader: str,
    sampling: Sampling,
    counts: Mapping[tuple[str, str], int],
    verdicts: Collection[str] = (),
) -> Agreement:
    """`counts` is keyed by the reviewer's verdict and the grader's status."""
    verdicts = verdicts or VERDICTS[Grader(grader)]
    both = [
        Comparison((label,), status)
        for (label, status), count in sorted(counts.items())
        for _ in range(count)
        if label != UNSURE and status in verdicts
    ]
    return Agreement(
        grader=grader,
        sampling=sampling,
        labels=sum(counts.values()),
        unsure=sum(count for (label, _), count in counts.items() if label == UNSURE),
        agreement=Rate(sum(each.right for each in both), len(both)),
        kappa=kappa(both),
    )


def between_reviewers(
    grader: str, sampling: Sampling, traces: Iterable[Sequence[Opinion]]
) -> list[ReviewerAgreement]:
    """For the pairs that overlap most. Takes the `last_words` on each trace."""
    pairs = defaultdict[tuple[ReviewerId, ReviewerId], list[tuple[Opinion, Opinion]]](list)
    for opinions in traces:
        for one, other in combinations(sorted(opinions, key=lambda each: each.voice), 2):
            pairs[one.voice, other.voice].append((one, other))
    widest = sorted(pairs, key=lambda pair: (-len(pairs[pair]), pair))[:_MOST_PAIRS]
    return [_pair_agreement(grader, sampling, pairs[pair]) for pair in widest]


def _pair_agreement(
    grader: str, sampling: Sampling, shared: Sequence[tuple[Opinion, Opinion]]
) -> ReviewerAgreement:
    said = sorted((a.verdict, b.verdict) for a, b in shared if UNSURE not in (a.verdict, b.verdict))
    # Kappa is symmetric, but `kappa` wants two verdicts from the side that it takes as reference.
    either_way = kappa([Comparison((a,), b) for a, b in said]) or kappa(
        [Comparison((b,), a) for a, b in said]
    )
    return ReviewerAgreement(
        grader=grader,
        sampling=sampling,
        reviewers=(shared[0][0].signature, shared[0][1].signature),
        traces=len(shared),
        unsure=len(shared) - len(said),
        agreement=Rate(sum(a == b for a, b in said), len(said)),
        kappa=either_way,
    )
