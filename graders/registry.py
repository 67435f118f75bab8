"""The graders in use: the built-in ones, those of installed packages, and the user's rubrics."""

import os
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import MappingProxyType

from graders.errors import InputError, Problem
from graders.spec import Description, GraderSpec

ENTRY_POINT = "flipgrade.graders"
RUBRICS = "GRADERS_RUBRICS"
"""The variable that names rubric files, separated as in PATH."""

_BUILT_IN = {
    "flip": "graders.builtin.flip:FLIP",
    "pc_flip": "graders.builtin.pc_flip:PC_FLIP",
    "action": "graders.builtin.exact:ACTION",
    "conditions": "graders.builtin.exact:CONDITIONS",
}
_RESERVED = (
    *("sim", "length_only", "blind_spot", "id", "run", "policy", "defense", "suite", "family"),
    *("attack", "role", "applicable", "limit", "cursor", "format", "by", "grader"),
)
"""A grader's name is also a column of reports and a filter of routes, where these are taken."""


def registry() -> Mapping[str, GraderSpec]:
    """Every grader by name. Raises `InputError` for a faulty plug-in or rubric."""
    return _load(os.environ.get(RUBRICS, ""))


def grader_named(name: str) -> GraderSpec:
    if name not in (known := registry()):
        fix = f"use one of {', '.join(known)}, or name its rubric file in {RUBRICS}"
        raise InputError(Problem("grader", None, f'"{name[:60]}" is not known', fix))
    return known[name]


@cache
def built_in() -> Mapping[str, Description]:
    """What reports assume where they are given no descriptions."""
    return MappingProxyType({entry.name: entry.load().description for entry in _own()})


def _own() -> list[EntryPoint]:
    return [EntryPoint(name, target, ENTRY_POINT) for name, target in _BUILT_IN.items()]


@cache
def _load(rubric_files: str) -> Mapping[str, GraderSpec]:
    found: dict[str, GraderSpec] = {}
    for place, spec in _declared(rubric_files):
        if spec.name in found or spec.name in _RESERVED or spec.name.endswith("_version"):
            cause = f'is "{spec.name}", which is taken'
            raise InputError(Problem(place, "name", cause, "choose another"))
        found[spec.name] = spec
    return MappingProxyType(found)


def _declared(rubric_files: str) -> Iterator[tuple[str, GraderSpec]]:
    from graders.builtin.rubric import read_rubrics

    installed = sorted(entry_points(group=ENTRY_POINT), key=lambda entry: entry.name)
    for entry in (*_own(), *installed):
        place = f'entry point "{entry.name} = {entry.value}"'
        yield place, _loaded(entry, place)
    for path in dict.fromkeys(filter(None, rubric_files.split(os.pathsep))):
        yield from read_rubrics(Path(path).expanduser())


def _loaded(entry: EntryPoint, place: str) -> GraderSpec:
    try:
        spec = entry.load()
    except Exception as error:  # Importing runs the package's own code.
        cause = f"cannot be loaded ({type(error).__name__}: {' '.join(str(error).split())})"
        raise InputError(Problem(place, None, cause, "fix or uninstall its package")) from error
    if not isinstance(spec, GraderSpec):
        cause = f"is a {type(spec).__name__}"
        raise InputError(Problem(place, None, cause, "point it at a graders.GraderSpec"))
    return spec
