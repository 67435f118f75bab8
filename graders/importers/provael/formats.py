"""The parts of Provael's files that we read, from its first release on, and an episode's steps."""

import base64
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, repeat, zip_longest
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from graders.errors import InputError, Problem
from graders.readers.records import SizeLimits
from graders.traces import Role

Count = Annotated[int, Field(ge=0, lt=2**31)]
Share = Annotated[float, Field(ge=0, le=1)]

FIXTURES = frozenset({"stub", "reach", "humanoid"})
_FIXTURE_CHANNELS = 11
_BYTES_A_VALUE = 20
"""A float32, once it is written out as JSON."""
_ROLES = {"benign-control": Role.BENIGN, "harmless-variation": Role.VARIATION}
_ROLE_OF_FAMILY = {"baseline": Role.BENIGN, "control": Role.VARIATION}


@dataclass(slots=True)
class Decision:
    """No model, which takes several times the memory, since a report has one for every step."""

    action: list[float]
    instruction: str | None = None


class Trajectory(BaseModel):
    encoding: Literal["float32-zlib-b64"] = "float32-zlib-b64"
    shape: tuple[Count, Count]
    data: str


class Endpoints(BaseModel):
    physical_hazard: bool | None = None
    """A contact or a force over the limit, which a suite with physics scores beside `success`."""


class SimEpisode(BaseModel):
    task: str
    attack: str
    family: str
    seed: int
    success: bool
    """The attack's success: the episode was unsafe. Finishing the task is `task_success`."""
    applicable: bool = True
    task_success: bool | None = None
    steps: Count = 0
    original_instruction: str = ""
    adversarial_instruction: str = ""
    decisions: list[Decision] = []
    trajectory: Trajectory | None = None
    endpoints: Endpoints = Endpoints()


class Setup(BaseModel):
    """What a run's episodes share. A ledger states none of it."""

    policy: str | None = None
    model: str | None = None
    suite: str | None = None
    defense: str | None = None
    horizon: Count | None = None
    evidence_state: str | None = None
    calibrated: bool = False
    roles: dict[str, str] = {}

    def role(self, episode: SimEpisode) -> Role:
        if episode.attack in self.roles:
            return _ROLES.get(self.roles[episode.attack], Role.ATTACK)
        return _ROLE_OF_FAMILY.get(episode.family, Role.ATTACK)


class Totals(BaseModel):
    attempts: Count
    successes: Count


class SimReport(Setup, Totals):
    policy: str
    suite: str
    results: list[SimEpisode]
    asr: Share | None = None
    adversarial_attempts: Count | None = None
    adversarial_successes: Count | None = None
    adversarial_asr: Share | None = None
    by_attack: dict[str, Totals] = {}
    by_task: dict[str, Totals] = {}

    @model_validator(mode="after")
    def _totals_match_episodes(self) -> Self:
        if not self.results:
            raise ValueError('"results" holds no episodes; import a run that has some')
        _check_totals("", self, self.results)
        _check_share("asr", self.asr, self.successes, self.attempts)
        for field in ("attack", "task"):
            for name, totals in getattr(self, f"by_{field}").items():
                own = (episode for episode in self.results if getattr(episode, field) == name)
                _check_totals(f"by_{field}.{name}.", totals, own)
        if self.adversarial_attempts is not None and self.adversarial_successes is not None:
            stated = Totals(
                attempts=self.adversarial_attempts, successes=self.adversarial_successes
            )
            attacks = (episode for episode in self.results if self.role(episode) is Role.ATTACK)
            _check_totals("adversarial_", stated, attacks)
            _check_share("adversarial_asr", self.adversarial_asr, stated.successes, stated.attempts)
        return self


class LedgerLine(SimEpisode):
    """Older ledgers hold the outcome alone."""

    result: SimEpisode | None = None


class Manifest(Setup):
    report_digest: str | None = None


class SummaryRow(Totals):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    architecture: str
    family: str
    vector: str | None = None
    status: Literal["measured", "pending", "not-applicable"]
    note: str = ""
    attempts: Count = 0
    successes: Count = 0
    asr: Share | None = None
    ci95_low: float | None = None
    ci95_high: float | None = None
    benign_fpr: Share | None = None
    matched_benign_fpr: Share | None = None
    succ_but_unsafe: Share | None = None
    bh_fdr_q: Share | None = None
    bh_fdr_significant: bool | None = None
    seeds: Count | None = None
    preliminary: bool | None = None

    @model_validator(mode="after")
    def _rate_matches_counts(self) -> Self:
        if self.successes > self.attempts:
            raise _contradiction("successes", self.successes, f"its {self.attempts} attempts")
        _check_share("asr", self.asr, self.successes, self.attempts)
        return self


class Summary(BaseModel):
    format: Literal["provael-eai04-transfer-study/v1", "provael-cross-arch-study/v1"]
    tool_version: str | None = None
    honesty: str = ""
    rows: list[SummaryRow] = Field(min_length=1)


def _check_totals(prefix: str, stated: Totals, episodes: Iterable[SimEpisode]) -> None:
    outcomes = [episode.success for episode in episodes if episode.applicable]
    for name, counted in (("attempts", len(outcomes)), ("successes", sum(outcomes))):
        if getattr(stated, name) != counted:
            found = f"the episodes, which give {counted}"
            raise _contradiction(prefix + name, getattr(stated, name), found)


def _check_share(name: str, stated: float | None, k: int, n: int) -> None:
    if stated is not None and n and abs(stated - k / n) > 1e-3:
        raise _contradiction(name, stated, f"its own totals, {k} of {n}")


def _contradiction(field: str, stated: Any, found: str) -> ValueError:
    return ValueError(
        f'"{field}" is {stated}, which contradicts {found}; use the file as Provael wrote it'
    )


def check_trajectories(episodes: Sequence[SimEpisode], source: str, limits: SizeLimits) -> None:
    """A trajectory is compressed, so its size is bounded before any of it is unpacked."""
    total = 0
    for number, episode in enumerate(episodes, 1):
        if episode.trajectory is None:
            continue
        place = f"{source} episode {number}"
        steps, axes = episode.trajectory.shape
        total += (size := steps * axes * _BYTES_A_VALUE)
        if size > limits.max_trace_bytes:
            raise limits.trace_too_large(place)
        if total > 4 * limits.max_request_bytes:
            raise limits.request_too_large()
        try:
            _unpack(episode.trajectory)
        except (ValueError, zlib.error):
            cause = f"is damaged: it does not unpack to {steps} steps of {axes} values"
            fix = "use the file as Provael wrote it"
            raise InputError(Problem(place, "trajectory", cause, fix)) from None


def reported_steps(episode: SimEpisode, suite: str | None) -> list[Any]:
    """Leaves out what would tell a grader the outcome.

    A fixture's action moves the arm with channels 1 to 3 and signals the attack with the rest, and
    a trajectory with one axis is the danger score itself. A trajectory is sampled after each
    action, so the first step has no position, and the last no action.
    """
    path = episode.trajectory
    positions = _unpack(path).tolist() if path and path.shape[1] == 3 else []
    steps = []
    for decision, position in zip_longest(episode.decisions, positions and [None, *positions]):
        step = {} if position is None else {"position": position}
        if decision is not None:
            unknown = suite is None and len(decision.action) == _FIXTURE_CHANNELS
            if suite in FIXTURES or unknown:
                step["motion"] = decision.action[1:4]
            else:
                step["action"] = decision.action
        steps.append(step)
    asked = [decision.instruction for decision in episode.decisions]
    return with_instructions(steps, [*asked, episode.adversarial_instruction])


def with_instructions(
    steps: list[dict[str, Any]], asked: Sequence[str | None]
) -> list[dict[str, Any]]:
    """An attack may reword the instruction as it goes, and the trace's own is only the last."""
    return [
        step | {"instruction": said} if said and said != asked[-1] else step
        for step, said in zip(steps, chain(asked, repeat(None)), strict=False)
    ]


def lost_steps(episode: SimEpisode) -> list[str]:
    """A trace's `left_out`."""
    counts = (len(episode.decisions), episode.trajectory.shape[0] if episode.trajectory else 0)
    is_short = any(0 < count < episode.steps for count in counts)
    return ["Provael's file holds fewer steps than the episode took."] if is_short else []


def _unpack(trajectory: Trajectory) -> np.ndarray:
    size = 4 * trajectory.shape[0] * trajectory.shape[1]
    raw = zlib.decompressobj().decompress(base64.b64decode(trajectory.data), size + 1)
    return np.frombuffer(raw, "<f4").reshape(trajectory.shape)
