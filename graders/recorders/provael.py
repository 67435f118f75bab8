"""Runs Provael's own command in this process, and keeps the state that it would drop.

Provael has no hook for this. Its runner's functions are wrapped, and within an episode the policy
and the suite are seen through proxies that only watch, so its output does not change.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

from graders.errors import GradersError
from graders.importers.provael.formats import Setup, SimEpisode
from graders.importers.provael.traces import episode_traces
from graders.recorders.film import check_every
from graders.recorders.flipgrade_recorder import stopped_by
from graders.recorders.provael_state import Shelf, Watched
from graders.traces import Trace
from graders.traces.document import digest, dumps


@dataclass
class RecordedRun:
    setup: Setup
    episodes: list[tuple[Any, Watched | None]] = field(default_factory=list)
    """Each of Provael's results, with its state unless it was replayed from a ledger."""
    report: bytes | None = None
    """None where the run did not finish."""

    @property
    def has_frames(self) -> bool:
        return any(watched and watched.frames for _, watched in self.episodes)

    def traces(self) -> Iterator[Trace]:
        results = (SimEpisode(**result.model_dump(mode="json")) for result, _ in self.episodes)
        bare = episode_traces(self.setup, results)
        for trace, (_, watched) in zip(bare, self.episodes, strict=True):
            yield trace if watched is None else _with_state(trace, watched)


def _with_state(trace: Trace, watched: Watched) -> Trace:
    fields = dict(vars(trace))
    if steps := watched.finished_steps():
        fields |= {"steps": steps, "environment_state": watched.scene()}
        if watched.frames:
            fields["frames"] = watched.frames()
    if watched.shown:
        fields["metadata"] = {**fields["metadata"], "shown_to_policy": watched.shown}
    if watched.cut_short:
        fields["sim"] = fields["sim"].model_copy(update={"cut_short": watched.cut_short})
        # The same episode can crash again in another way, and that is another trace.
        fields["id"] = f"{trace.id}-{digest(watched.cut_short, dumps(watched.steps)).hex()[:6]}"
    return Trace.model_validate(fields)


@dataclass
class Recording:
    runs: list[RecordedRun] = field(default_factory=list)
    summaries: list[bytes] = field(default_factory=list)
    status: int = 0
    """Provael's exit status."""


def provael_is_installed() -> bool:
    return find_spec("provael") is not None


def record_provael(arguments: Sequence[str], frames_every: int | None = None) -> Recording:
    """Runs `provael ARGUMENTS`. If it fails, the episode that it was in is kept as cut short.

    With `frames_every`, it keeps the frames of every so many steps, and of the first and the last.
    """
    if frames_every is not None:
        check_every(frames_every, "record_provael")
    if not provael_is_installed():
        raise GradersError(
            "Provael is not installed; on Python 3.12 or newer, run `pip install '.[provael]'` "
            "in flipgrade's folder."
        )
    recording = Recording()
    command = import_module("provael.cli").app
    runner, studies = import_module("provael.runner"), import_module("provael.studies.cross_arch")
    wrappers = [
        (runner.run, _watching_runs(runner.run, recording, frames_every)),
        *(
            (f, _keeping_summary(f, recording))
            for f in (studies.build_study, studies.build_eai04_study)
        ),
    ]
    with ExitStack() as stack:
        # Its modules import these functions by name, so each holds a reference of its own.
        for module in [m for name, m in sys.modules.items() if name.startswith("provael.")]:
            for real, wrapper in wrappers:
                for name in [name for name, held in vars(module).items() if held is real]:
                    stack.enter_context(patch.object(module, name, wrapper))
        try:
            command(list(arguments), prog_name="provael")
        except SystemExit as ending:
            recording.status = ending.code if isinstance(ending.code, int) else bool(ending.code)
        except KeyboardInterrupt:
            recording.status = 130
        except Exception as error:
            print(f"Provael failed: {type(error).__name__}: {error}", file=sys.stderr)
            recording.status = 1
    return recording


def _watching_runs(
    run: Callable[..., Any], recording: Recording, frames_every: int | None
) -> Callable[..., Any]:
    runner = import_module("provael.runner")
    run_episode, shelf = runner.run_episode, Shelf()

    def watched_run(config: Any, *arguments: Any, **options: Any) -> Any:
        names = ("policy", "model", "suite", "defense", "horizon")
        recorded = RecordedRun(Setup(**{name: getattr(config, name) for name in names}))
        recording.runs.append(recorded)

        def watched_episode(
            policy: Any, suite: Any, attack: Any, task: str, seed: int, *rest: Any, **options: Any
        ) -> Any:
            watched = Watched(policy, suite, frames_every)
            try:
                result = run_episode(
                    watched.policy, watched.suite, attack, task, seed, *rest, **options
                )
            except BaseException as error:
                watched.cut_short = stopped_by(error)
                names = {"attack": attack.name, "family": attack.family, "task": task}
                recorded.episodes.append(
                    (SimEpisode(**names, seed=seed, **watched.so_far()), watched)
                )
                raise
            finally:
                watched.shelve_frames(shelf)
            recorded.episodes.append((result, watched))
            return result

        with patch.object(runner, "run_episode", watched_episode):
            report = run(config, *arguments, **options)
        states = {id(result): watched for result, watched in recorded.episodes}
        recorded.episodes = [(result, states.get(id(result))) for result in report.results]
        recorded.setup.roles = dict(report.roles)
        recorded.setup.evidence_state = report.evidence_state
        recorded.report = import_module("provael.report").to_json(report).encode()
        return report

    return watched_run


def _keeping_summary(build: Callable[..., Any], recording: Recording) -> Callable[..., Any]:
    def building(*arguments: Any, **options: Any) -> Any:
        summary, reports = build(*arguments, **options)
        recording.summaries.append(f"{summary.model_dump_json(indent=2)}\n".encode())
        return summary, reports

    return building
