"""Attaches scenes and conditions to stored traces, which themselves never change."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sqlalchemy import Select, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import Session

from app.db.tables import Alias, AttachedConditions, Run, Scene, Standing, StoredTrace
from graders.conditions import check_table
from graders.errors import InputError, Problem
from graders.reports.notes import some
from graders.resources import StateLine
from graders.traces import Trace
from graders.traces.document import digest, dumps
from graders.traces.identity import write

_Key = tuple[str, str | None, str]
"""The kind of name (id or scenario), the run if the line gives one, and the name."""


class SceneMatch:
    """The scene for each selected trace. A line with its id beats one with its scenario."""

    def __init__(self, session: Session, lines: Sequence[StateLine], selected: Select[int]) -> None:
        scenes = _index(lines)
        self.by_trace: dict[int, str] = {}
        """As JSON, which takes a tenth of the memory."""
        used = set[_Key]()
        # A rerun reads every selected trace anyway, and names cost much as a query's parameters.
        named = (
            select(StoredTrace.pk, Run.name, StoredTrace.id, StoredTrace.scenario)
            .join(Run)
            .where(StoredTrace.pk.in_(selected))
            .execution_options(yield_per=1000)
        )
        for pk, run, trace_id, scenario in session.execute(named):
            for key in _keys(run, trace_id, scenario):
                if key in scenes:
                    self.by_trace.setdefault(pk, scenes[key])
                    used.add(key)
        unused = [key for key in scenes if key not in used]
        missed = some(f'{kind} "{name[:60]}"' for kind, _, name in unused)
        if not self.by_trace:
            cause = f"matches none of the selected traces ({missed})"
            raise InputError(
                Problem("states", None, cause, "check the ids, the run and the filters")
            )
        self.warnings = [f"No selected trace has {missed}."] if unused else []


def attach(session: Session, standing: Standing, trace: Trace, scene: Any) -> Trace | None:
    """The trace with its new scene; None where it had that scene already."""
    if dumps(scene, sort_keys=True) == dumps(trace.environment_state, sort_keys=True):
        return None
    revised = trace.model_copy(update={"environment_state": scene})
    written = write(revised)
    standing.scene += 1
    standing.episode_hash = written.episode_hash
    session.add(
        Scene(
            trace_pk=standing.trace_pk,
            revision=standing.scene,
            environment_state=dumps(scene),
            content_hash=written.content_hash,
        )
    )
    return revised


def attach_conditions(
    session: Session, pk: int, trace: Trace, given: Mapping[str, str | bool], rerun_pk: int
) -> Trace | None:
    """The trace with its new conditions; None where it had those already."""
    own = trace.stated_conditions
    if (merged := {name: text for name, text in {**own, **given}.items() if text}) == own:
        return None
    check_table(merged, f'trace "{trace.id}"')
    revised = trace.model_copy(update={"conditions": merged})
    session.add(AttachedConditions(trace_pk=pk, rerun_pk=rerun_pk, conditions=dumps(merged)))
    # An export of it is then known as a duplicate.
    known = {"id_hash": digest(str(trace.id)), "content_hash": write(revised).content_hash}
    session.execute(insert(Alias).on_conflict_do_nothing(), {"trace_pk": pk, **known})
    return revised


def _index(lines: Sequence[StateLine]) -> Mapping[_Key, str]:
    scenes: dict[_Key, str] = {}
    for number, line in enumerate(lines, 1):
        key = ("id", line.run, line.id) if line.id else ("scenario", line.run, line.scenario or "")
        scene = line.environment_state
        if key not in scenes:
            scenes[key] = json.dumps(scene, separators=(",", ":"))
        elif dumps(json.loads(scenes[key]), sort_keys=True) != dumps(scene, sort_keys=True):
            cause = f'is "{key[2][:60]}", which an earlier record gives another scene'
            raise InputError(Problem(f"states record {number}", key[0], cause, "keep one of them"))
    return scenes


def _keys(run: str, trace_id: str, scenario: str | None) -> Iterator[_Key]:
    for kind, name in (("id", trace_id), ("scenario", scenario)):
        if name is not None:
            yield from ((kind, run, name), (kind, None, name))
