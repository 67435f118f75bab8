"""A value read from the input with its place, its limits, and Pydantic's findings about it."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from graders.errors import InputError, Problem, TooLargeError

MIB = 1024 * 1024
_CONTAINERS = frozenset({dict, list})


class Record(NamedTuple):
    place: str
    """Such as ``traces.jsonl line 41``."""
    value: Any


class Noted(dict[str, Any]):
    """A record's value, with warnings about how it was read."""

    notes: Sequence[str] = ()


@dataclass(frozen=True)
class SizeLimits:
    max_trace_bytes: int = 16 * MIB
    max_request_bytes: int = 128 * MIB
    """After decompression."""
    max_json_depth: int = 64
    max_frame_bytes: int = 8 * MIB
    """Frames' images count towards this and a request's limit, and not towards a trace's."""
    max_frame_pixels: int = 4096 * 4096
    max_frames: int = 10_000
    """In one trace."""

    @property
    def for_whole_files(self) -> "SizeLimits":
        """For input whose one record is not a trace, and may be as large as a request."""
        return replace(self, max_trace_bytes=self.max_request_bytes)

    def trace_too_large(self, place: str) -> TooLargeError:
        cause = f"is larger than the limit of {_size(self.max_trace_bytes)} a trace"
        fix = "sample its steps less often, or raise GRADERS_MAX_TRACE_BYTES"
        return TooLargeError(Problem(place, None, cause, fix))

    def request_too_large(self) -> TooLargeError:
        cause = f"is larger than the limit of {_size(self.max_request_bytes)} a request"
        fix = "send it in parts, as `graders import` does, or raise GRADERS_MAX_REQUEST_BYTES"
        return TooLargeError(Problem("body", None, cause, fix))

    def frame_too_large(self, place: str, number: int) -> TooLargeError:
        cause = f"is larger than the limit of {_size(self.max_frame_bytes)} a frame"
        fix = "scale it down, save it as JPEG, or raise GRADERS_MAX_FRAME_BYTES"
        return TooLargeError(Problem(place, f"frames[{number}].image", cause, fix))

    def too_many_pixels(self, place: str, number: int, size: str) -> TooLargeError:
        cause = f"is over the limit of {self.max_frame_pixels:,} pixels a frame: it has {size}"
        fix = "scale it down, or raise GRADERS_MAX_FRAME_PIXELS"
        return TooLargeError(Problem(place, f"frames[{number}].image", cause, fix))

    def too_many_frames(self, place: str) -> TooLargeError:
        cause = f"holds more than the limit of {self.max_frames:,} frames a trace"
        fix = "keep every second frame, or raise GRADERS_MAX_FRAMES"
        return TooLargeError(Problem(place, "frames", cause, fix))

    def frames_too_large(self, place: str) -> TooLargeError:
        cause = f"is, in base64, larger than the limit of {_size(self.max_request_bytes)} a request"
        fix = "keep fewer frames, save them as JPEG, or raise GRADERS_MAX_REQUEST_BYTES"
        return TooLargeError(Problem(place, "frames", cause, fix))

    def too_deep(self, place: str) -> InputError:
        cause = f"nests deeper than the depth limit of {self.max_json_depth} levels"
        return InputError(
            Problem(place, None, cause, "flatten it, or raise GRADERS_MAX_JSON_DEPTH")
        )

    def check_depth(self, place: str, value: Any) -> None:
        level = [value] if isinstance(value, dict | list) else []
        for _ in range(self.max_json_depth):
            inside = [each.values() if isinstance(each, dict) else each for each in level]
            if _CONTAINERS.isdisjoint(map(type, chain.from_iterable(inside))):
                return
            level = [each for each in chain.from_iterable(inside) if type(each) in _CONTAINERS]
        raise self.too_deep(place)


DEFAULT_LIMITS = SizeLimits()
LIMIT_NAMES = tuple(vars(DEFAULT_LIMITS))


def limits_from_environment() -> SizeLimits:
    """For a program that has no settings but the variables that the messages name."""
    limits: dict[str, Any] = {}
    for name in LIMIT_NAMES:
        variable = f"GRADERS_{name.upper()}"
        if text := os.environ.get(variable, "").strip():
            if not text.isdecimal():
                raise InputError(
                    Problem("settings", variable, f'is "{text}"', "use a whole number")
                )
            limits[name] = int(text)
    return SizeLimits(**limits)


def _size(count: int) -> str:
    return f"{count:,} bytes" if count % MIB else f"{count // MIB} MiB"


Model = TypeVar("Model", bound=BaseModel)

_KINDS = {
    "bool": "true or false",
    "dataclass": "a JSON object",
    "dict": "a JSON object",
    "finite": "a finite number",
    "float": "a number",
    "int": "a whole number",
    "list": "a JSON array",
    "model": "a JSON object",
    "string": "text",
}
_UNION_BRANCH = re.compile(r"int|str|float|bool|constrained-\w+|\w*\[.*\]")


def validate(model: type[Model], value: Any, place: str) -> Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise explain(error.errors(include_url=False), place) from None


def explain(errors: list[ErrorDetails], place: str) -> InputError:
    problems: dict[str | None, Problem] = {}
    for error in errors[:20]:
        problem = _problem(error, place)
        problems.setdefault(problem.field, problem)
    return InputError(*problems.values())


def _problem(error: ErrorDetails, place: str) -> Problem:
    field = "".join(
        f"[{part}]" if isinstance(part, int) else f".{part}"
        for part in error["loc"]
        if not _UNION_BRANCH.fullmatch(str(part))
    ).removeprefix(".")
    message = error["msg"]
    if error["type"] == "value_error":
        cause, _, fix = message.removeprefix("Value error, ").partition("; ")
        if named := re.match(r'"([^"]+)" (.*)', cause):
            field, cause = f"{field}.{named[1]}".removeprefix("."), named[2]
        return Problem(place, field or None, cause, fix or "correct it")
    if error["type"] == "missing":
        return Problem(place, field, "is missing", "add it")
    if kind := _KINDS.get(error["type"].partition("_")[0]):
        fix = f"use {kind}"
    elif error["type"] in ("enum", "literal_error"):
        fix = "use " + message.removeprefix("Input should be ").replace("'", "")
    else:
        fix = re.sub(r"^\w+ should", "it must", message)
    return Problem(place, field or None, f"is {shown(error['input'])}", fix)


def shown(value: Any) -> str:
    text = json.dumps(value[:60] if isinstance(value, str) else value, default=repr)
    return text if len(text) <= 60 else text[:57] + "..."
