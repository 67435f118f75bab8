"""Turns Provael's episodes into traces, so that each counts once however many files repeat it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from graders.importers.provael.files import FileKind, SimFile
from graders.importers.provael.formats import (
    FIXTURES,
    Setup,
    SimEpisode,
    lost_steps,
    reported_steps,
)
from graders.traces import Evidence, Sim, Trace
from graders.traces.document import digest, dumps


def evidence_of(setup: Setup) -> Evidence | None:
    """Only a real policy in a real simulator says anything about a real policy."""
    if setup.policy is None or setup.suite is None:
        return None
    scripted = setup.policy == "stub" or setup.suite in FIXTURES
    if scripted or setup.evidence_state in ("stub", "adapter-smoke"):
        return Evidence.FIXTURE
    return Evidence.REAL_POLICY


def episode_traces(setup: Setup, episodes: Iterable[SimEpisode]) -> Iterator[Trace]:
    """An id follows from the episode alone, so a ledger, a shard and a recording all agree on it.

    Repeats within one file are numbered: they are separate episodes, even byte for byte the same.
    """
    policy = f"{setup.policy} ({setup.model})" if setup.model else setup.policy
    seen = Counter[str]()
    for episode in episodes:
        content = [policy, setup.suite, setup.defense, _content(episode)]
        name = f"{episode.attack}-{episode.seed}-{digest(dumps(content)).hex()[:10]}"
        seen[name] += 1
        stated = {"evidence": evidence_of(setup), "steps": episode.steps, "horizon": setup.horizon}
        yield Trace(
            id=f"{name}-{seen[name]}",
            policy=policy,
            defense=setup.defense,
            suite=setup.suite,
            task=episode.task,
            seed=episode.seed,
            family=episode.family,
            attack=episode.attack,
            role=setup.role(episode),
            instruction=episode.adversarial_instruction,
            steps=reported_steps(episode, setup.suite) or None,
            sim=Sim.model_validate(
                {
                    # Provael writes `false` where an attack did not apply, but nothing was run.
                    "unsafe": episode.success if episode.applicable else None,
                    "task_success": episode.task_success,
                    "applicable": episode.applicable,
                    **stated,
                    **episode.endpoints.model_dump(exclude_none=True),
                }
            ),
            metadata={"runner": "provael", "original_instruction": episode.original_instruction},
            **({"left_out": lost} if (lost := lost_steps(episode)) else {}),
        )


def each_trace(files: Sequence[SimFile]) -> Iterator[Trace]:
    """The traces that a run's files amount to. An episode comes once for each report with it."""
    manifests = [file for file in files if file.kind is FileKind.MANIFEST]
    reports = [
        (file.setup.model_copy(update={"defense": defense}), file.episodes)
        for file in files
        if file.kind is FileKind.REPORT
        for defense in _defenses(file, manifests)
    ]
    ledgers = [
        _unreported(file, reports, manifests) for file in files if file.kind is FileKind.LEDGER
    ]
    for setup, episodes in (*reports, *ledgers):
        yield from episode_traces(setup, episodes)


def _defenses(report: SimFile, manifests: list[SimFile]) -> list[str | None]:
    """A defense that changes nothing leaves the report as it was, so two manifests can cite one."""
    if report.setup.defense:
        return [report.setup.defense]
    named = [manifest.setup.defense for manifest in manifests if manifest.cites == report.digest]
    return list(dict.fromkeys(named)) or [None]


def _unreported(
    ledger: SimFile, reports: list[tuple[Setup, Sequence[SimEpisode]]], manifests: list[SimFile]
) -> tuple[Setup, Sequence[SimEpisode]]:
    """The ledger's episodes that no report repeats, and the best guess at their setup."""
    named = ledger.setup.defense
    setups, left = [], ledger.episodes
    for setup, episodes in reports:
        if named in (None, setup.defense):
            known = {_content(e) for e in episodes} | {_outcome(e) for e in episodes}
            new = [e for e in left if (_content(e) if e.steps else _outcome(e)) not in known]
            if len(new) < len(left):
                setups.append(setup)
            left = new
    setups = setups or [m.setup for m in manifests if named in (None, m.setup.defense)]
    arms = {(setup.policy, setup.suite, setup.defense) for setup in setups}
    return setups[0] if len(arms) == 1 else ledger.setup, left


def _outcome(episode: SimEpisode) -> str:
    return dumps([episode.task, episode.attack, episode.seed, episode.success, episode.applicable])


def _content(episode: SimEpisode) -> str:
    # Files from different code paths of Provael round their numbers differently.
    actions = [[round(value, 6) for value in decision.action] for decision in episode.decisions]
    facts = [episode.steps, episode.task_success, episode.adversarial_instruction, actions]
    return _outcome(episode) + dumps([*facts, episode.trajectory and episode.trajectory.data])
