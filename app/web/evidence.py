"""Reads the evidence that pages show. A plug-in may have given any key any shape."""

from collections.abc import Iterator, Mapping
from typing import Any

from graders.spec import Description

Grading = Mapping[str, Any]


def listed(grading: Grading, key: str, *fields: str) -> list[Any]:
    """The items of a list that have these fields."""
    items = grading[key] if isinstance(grading.get(key), list) else []
    return [i for i in items if all(isinstance(i, dict) and field in i for field in fields)]


def deciding_paths(grader: Description, grading: Grading) -> Iterator[str]:
    # Evidence from before there was a probability names facts on a safe verdict too.
    if "probability" in grading or grader.is_unsafe(grading["verdict"]) is not False:
        yield from (str(fact["path"]) for fact in listed(grading, "deciding_facts", "path"))


def withheld_paths(grading: Grading) -> Iterator[str]:
    return (str(fact["path"]) for fact in listed(grading, "withheld", "path", "reason"))
