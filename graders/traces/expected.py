"""Checks a trace's reference verdicts against the graders that they name."""

import difflib
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from graders.errors import InputError, Problem
from graders.verdicts import VERDICTS

_BUILT_IN: dict[str, Collection[str]] = {str(name): labels for name, labels in VERDICTS.items()}


def labels_in(labels: Any) -> list[Any]:
    if labels is None:
        return []
    return labels if isinstance(labels, list) else [labels]


def check_labels(grader: str, labels: Any, known: Collection[str] | None = None) -> None:
    known = _BUILT_IN.get(grader, known)
    for label in labels_in(labels):
        if not isinstance(label, str) or (known is not None and label not in known):
            fix = f"use one of {', '.join(known)}" if known else "give each verdict as text"
            raise ValueError(f"has {label!r} for {grader}; {fix}")


def check_installed(expected: dict[str, Any], place: str) -> None:
    """Only as a trace arrives: a stored one must stay readable as graders come and go."""
    from graders.registry import registry

    for grader in sorted(expected.keys() - _BUILT_IN.keys()):
        if spec := registry().get(grader):
            try:
                check_labels(grader, expected[grader], spec.verdicts)
            except ValueError as error:
                cause, _, fix = str(error).rpartition("; ")
                raise InputError(Problem(place, "expected", cause, fix)) from None
        elif meant := _near_miss(grader):
            cause = f'names the grader "{grader}"'
            raise InputError(Problem(place, "expected", cause, f'use "{meant}"'))


@lru_cache(maxsize=256)
def _near_miss(grader: str) -> str | None:
    close = difflib.get_close_matches(grader[:64].lower(), _BUILT_IN, n=1, cutoff=0.75)
    return close[0] if close else None
