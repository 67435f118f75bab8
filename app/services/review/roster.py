"""Which of a run's labels are one reviewer's, and which only repeat one that is stored."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Row, false, func, or_, select
from sqlalchemy.orm import Session

from app.db.tables import ApiKey, StoredLabel
from graders.labels import Label, Opinion, is_retyped, name_key

_Signer = tuple[str | None, str | None]
"""A label's client, and the name that it was stored under."""


@dataclass(frozen=True)
class Reviewer:
    name: str | None
    client: str
    """The key, or without keys the browser. Tables keep it as `seat`."""
    signers: frozenset[_Signer] = frozenset()
    """All that are theirs on a run, which `Roster.identify` fills in."""

    @property
    def clients(self) -> set[str]:
        return {self.client, *(client for client, _ in self.signers if client)}

    @property
    def gave(self) -> ColumnElement[bool]:
        """Whether a stored label is theirs. It is never null, so it can be negated."""
        theirs = ((StoredLabel.seat == c) & (StoredLabel.reviewer == n) for c, n in self.signers)
        return func.coalesce(or_(false(), *theirs) & StoredLabel.on_behalf_of.is_(None), False)


class Roster:
    """A reviewer is a name, as they last spelled it, or with no name a client."""

    def __init__(self, session: Session, run_pk: int) -> None:
        signers = (
            select(StoredLabel.seat, StoredLabel.reviewer)
            .where(StoredLabel.run_pk == run_pk, StoredLabel.on_behalf_of.is_(None))
            .group_by(StoredLabel.seat, StoredLabel.reviewer)
            .order_by(func.max(StoredLabel.pk))
        )
        self._signers = [(client, name) for client, name in session.execute(signers)]
        self._names = _as_last_spelled(self._signers)
        keys = Counter(map(name_key, session.scalars(select(ApiKey.name).distinct())))
        self._shared = {name for name, count in keys.items() if count > 1}

    def key(self, name: str | None) -> str:
        """Equal for one reviewer's names. Keys whose names are spelled apart are two reviewers."""
        key = name_key(name or "")
        return f"{key}\0{name}" if key in self._shared else key

    def name_on(self, label: StoredLabel) -> str | None:
        return self._names.get((label.seat, label.reviewer), label.reviewer)

    def opinion(self, row: Row[*tuple[Any, ...]]) -> Opinion:
        reviewer = self._names.get((row.seat, row.reviewer), row.reviewer)
        key = self.key(row.on_behalf_of or reviewer)
        return Opinion(row.verdict, reviewer, row.on_behalf_of, row.seat, key)

    def identify(self, who: Reviewer) -> Reviewer:
        """A name that has just been typed counts, though no label has it yet."""
        own = who.client, who.name
        names = _as_last_spelled([*(each for each in self._signers if each != own), own])
        key = self.key(names[own])
        same = (signer for signer, name in names.items() if key and self.key(name) == key)
        return replace(who, signers=frozenset({own, *same}))


def _as_last_spelled(last_used_last: Sequence[_Signer]) -> dict[_Signer, str | None]:
    """In one browser, a name takes over the labels that had none, or that had it mistyped.

    Any other name is someone else, since without keys reviewers may well share a browser.
    """
    names, later = dict[_Signer, str | None](), defaultdict[str | None, list[str]](list)
    for client, name in reversed(last_used_last):
        retyped = (each for each in reversed(later[client]) if not name or is_retyped(name, each))
        names[client, name] = next((names[client, each] for each in retyped), name)
        if client and name:
            later[client].append(name)
    # Clearing the field makes nobody another reviewer.
    for client, known in later.items():
        if known and names.get((client, None), "") is None:
            names[client, None] = known[0]
    return names


_Subject = tuple[int, str, str, str]


class Repeats:
    """One request's labels on a run, against those stored before it.

    A stored label answers for one of the request's. So a file may hold a whole history, in which a
    reviewer returns to an earlier verdict, and importing that file again still adds nothing.
    """

    def __init__(self, roster: Roster, oldest_first: Iterable[StoredLabel]) -> None:
        self._roster = roster
        self._stored = defaultdict[_Subject, list[StoredLabel]](list)
        self._unclaimed = defaultdict[object, list[StoredLabel]](list)
        self._claimed: set[StoredLabel] = set()
        self._previous: dict[object, tuple[object, StoredLabel]] = {}
        for row in oldest_first:
            # A file may be from before its reviewer corrected their name, or from after.
            names = (row.reviewer or "", roster.name_on(row) or "")
            for subject in {self._subject(row, row.on_behalf_of or name) for name in names}:
                self._stored[subject].append(row)
                self._unclaimed[subject, _said(row)].append(row)

    def is_an_old_file(self, rows: Sequence[StoredLabel]) -> bool:
        """Whether labels that name no question all say what was said to an earlier one.

        New answers to a reworded question repeat some old ones too, and must not be lost for it.
        """
        same = [
            _said(row) in earlier
            for row in rows
            for stored in [self._stored[self._subject(row)]]
            if (earlier := {_said(e) for e in stored if e.question_hash != row.question_hash})
        ]
        return len(same) > 1 and all(same)

    def original(self, given: Label, row: StoredLabel, *, any_question: bool) -> StoredLabel:
        """The label that `row` repeats, or else `row`. `given` is it as the request has it."""
        subject, said = self._subject(row), (_said(row), row.question_hash, given.labelled_at)
        previous = self._previous.get(subject)
        if previous and previous[0] == said:
            return previous[1]
        # A label that names nobody is its key's, unless it was stored before there were keys.
        nameless = self._subject(row, given.on_behalf_of or given.reviewer or "")
        found = row
        for unclaimed in (self._unclaimed[each, _said(row)] for each in (subject, nameless)):
            fitting = (
                each
                for each in unclaimed
                if each not in self._claimed
                and (any_question or each.question_hash == row.question_hash)
                and (given.labelled_at is None or given.labelled_at in _as_saved(each.labelled_at))
            )
            if (found := next(fitting, row)) is not row:
                unclaimed.remove(found)
                self._claimed.add(found)
                break
        self._previous[subject] = said, found
        return found

    def _subject(self, row: StoredLabel, name: str | None = None) -> _Subject:
        name = (row.on_behalf_of or row.reviewer) if name is None else name
        return row.trace_pk, row.grader, row.sampling, self._roster.key(name)


def _as_saved(moment: datetime) -> tuple[datetime, ...]:
    """Data frames and spreadsheets cut a time to the millisecond or the second."""
    return tuple(
        moment.replace(microsecond=moment.microsecond // unit * unit) for unit in (1, 1000, 10**6)
    )


def _said(row: StoredLabel) -> tuple[str, int | None, str]:
    return row.verdict, row.seed, (row.note or "").strip()
