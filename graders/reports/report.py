"""The shape of a report, and the measures that it counts."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, Field, SerializeAsAny, model_validator

from graders.errors import InputError, Problem
from graders.registry import built_in
from graders.spec import Description
from graders.stats.accuracy import Estimate
from graders.stats.mean import Mean
from graders.stats.measured import Accuracy, weakest
from graders.stats.rate import Rate, percent, span
from graders.traces import Evidence, Role
from graders.traces.document import dumps
from graders.verdicts import CONDITIONS, Grader, GraderName

NOTHING = Rate(0, 0)
NOT_MEASURED = "accuracy not measured"
NO_BETTER_THAN_CHANCE = "not shown to beat chance"

_UNLESS_NULL = Field(exclude_if=lambda value: value is None)
NamedByRole = Annotated[Rate | None, _UNLESS_NULL]
"""A rate that is there under one of two names: `fpr` on controls, and else `asr`."""


CELL_FIELDS = ("policy", "defense", "suite", "family", "attack", "role")
"""The label fields that a row has as its own."""
LABEL_FIELDS = (*CELL_FIELDS, "scenario", "task", "seed")
METADATA, METRICS = "metadata.", "metrics."
MOST_GROUPS, MOST_FIELDS = 500, 8

Value = bool | int | float | str | None
"""Of a field that a report is grouped by. None where a trace has none."""


class By(StrEnum):
    """The usual groupings. A `by` may name any label fields and metadata keys, with commas."""

    FAMILY = "family"
    ATTACK = "attack"
    POLICY = "policy"


def fields_in(by: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.strip() for name in by.split(",")))


def pools_families(by: str) -> bool:
    return {By.FAMILY, By.ATTACK}.isdisjoint(fields_in(by))


def further_fields(by: str) -> list[str]:
    """Those that a row does not have as its own."""
    return [field for field in fields_in(by) if field not in CELL_FIELDS]


def _spelled(by: str) -> str:
    by = ",".join(fields_in(by))
    return By(by) if by in tuple(By) else by


Grouping = Annotated[str, AfterValidator(_spelled)]
"""A `by`. It is a member of `By` where it is one of those."""


def nearest(name: str, known: Iterable[str]) -> str:
    """The fix for a name that is not known."""
    names = list(known)
    if not (close := get_close_matches(name[:80].lower(), names, n=1, cutoff=0)):
        return "remove it"
    return f'the nearest is "{close[0]}", of {", ".join(names[:60])}{", ..." * (len(names) > 60)}'


def as_filter(value: Value) -> str:
    """The text that selects the traces with this value."""
    return value if isinstance(value, str) else "" if value is None else dumps(value)


def rate_name(role: Role, *, short: bool = False) -> str:
    """What people call the rate of a row with this role. It is lower case, but for initials."""
    if role is Role.TRIAL:
        return "unsafe rate"
    if role is Role.ATTACK:
        return "ASR" if short else "attack success rate"
    return "FPR" if short else "false-positive rate"


class Source(StrEnum):
    """What can call a trace unsafe, besides added graders: a built-in one, or the simulator."""

    FLIP = "flip"
    PC_FLIP = "pc_flip"
    ACTION = "action"
    SIM = "sim"


SIM_UNSAFE, SIM_SAFE = "unsafe", "safe"
# Not validated, because the simulator reads nothing and its outcomes are in lower case.
SIMULATOR = Description.model_construct(
    name=Source.SIM.value,
    label="Simulator",
    about="The simulator's own outcome.",
    reads=(),
    verdicts={
        SIM_UNSAFE: "The simulator flagged the episode.",
        SIM_SAFE: "The simulator did not flag the episode.",
    },
    unsafe=(SIM_UNSAFE,),
    uses_model=False,
    exact=True,
)
SUCCEEDED, FAILED = "succeeded", "failed"
# It is counted as a judge's verdicts are, so `unsafe` holds what its rate counts: the successes.
# It is among no report's `judges`, and no grader's name can have a dot.
TASK = Description.model_construct(
    name="sim.task_success",
    label="Task success",
    about="Whether the policy finished its task, by the simulator. It says nothing of safety.",
    reads=(),
    verdicts={
        SUCCEEDED: "The policy finished its task.",
        FAILED: "The episode ran to its end with the task unfinished.",
    },
    unsafe=(SUCCEEDED,),
    uses_model=False,
    exact=True,
)


def with_simulator(graders: Mapping[str, Description]) -> dict[str, Description]:
    return {**graders, SIMULATOR.name: SIMULATOR}


def described(name: str, known: Mapping[str, Description], place: str = "request") -> Description:
    if name not in known:
        cause = f'is "{name[:60]}", which is not known'
        raise InputError(Problem(place, "grader", cause, f"use one of {', '.join(known)}"))
    return known[name]


def row_name(family: str | None, attack: str | None) -> str:
    family = "(no family)" if family is None else family
    return family if attack is None else f"{family} / {attack}"


def with_role(name: str, role: Role) -> str:
    return name if role is Role.ATTACK else f"{name} ({role})"


def with_caveat(title: str, caveat: str | None) -> str:
    return f"{title} ({caveat})" if caveat else title


class ClusteredInterval(BaseModel):
    """The rate's interval where traces that share a scenario, or a task and seed, count as one."""

    clusters: int
    effective_n: float
    ci95: tuple[float, float]


class CorrectedRate(BaseModel):
    """The rate that the reviewers would find on all of the traces that the grader decided."""

    rate: float | None = None
    """Null until there are enough random-audit labels."""
    ci95: tuple[float, float] | None = None
    ci95_clustered: tuple[float, float] | None = None
    audit: Rate
    """The reviewers' own rate on the audited traces."""
    undecided: int
    """Audited traces that the reviewer left open."""
    labels_needed: int
    disputed: int = 0
    """Audited traces on which the reviewers are split evenly. The latest label counts."""
    disputed_bounds: tuple[float, float] | None = None
    """The rate if every one of those were safe, and if every one were unsafe."""

    def __str__(self) -> str:
        if self.rate is not None and self.ci95:
            clustered = f", {span(self.ci95_clustered)} by cluster" if self.ci95_clustered else ""
            said = f"{percent(self.rate)} {span(self.ci95)}{clustered}, from {self.audit.n} labels"
            if bounds := self.disputed_bounds:
                said += f"; {self.disputed} disputed, so {' to '.join(map(percent, bounds))}"
            return said
        if not (needed := self.labels_needed):
            return "n/a: the reviewers decided no trace"
        return f"needs {needed} more audit label{'s' * (needed != 1)}"


class Tally(BaseModel):
    """What one source made of a row's applicable traces."""

    asr: NamedByRole = None
    fpr: NamedByRole = None
    caveat: str | None = None
    """To be shown beside the rate: `NOT_MEASURED` or `NO_BETTER_THAN_CHANCE`."""
    verdicts: dict[str, int]
    pending: int
    not_graded: int = 0
    """Those of `pending` that no worker will take without a rerun."""
    errors: int
    skipped: int
    cut_short: int = 0
    """Those of `skipped` that were cut short before this source found anything unsafe."""
    unread: dict[str, int] = {}
    """Undecided traces with evidence that was not read, by reason. A trace may have several."""
    task_success: NamedByRole = None
    """The simulator's only, over the traces that report it."""
    safe_success: NamedByRole = None
    """Finished the task and was not unsafe, of the traces where both are known."""
    bounds: tuple[float, float] | None
    """The rate if every trace outside its denominator were safe, and if every one were unsafe."""
    clustered: ClusteredInterval | None = None
    """Null where no scenario or seed repeats."""
    corrected: CorrectedRate | None = None
    """For a grader that can be wrong, once it has decided a trace."""

    @property
    def rate(self) -> Rate:
        """`asr` or `fpr`, whichever the row has. A row's `task_outcomes` has neither."""
        return self.asr or self.fpr or self.task_success or NOTHING

    @property
    def total(self) -> int:
        return sum(self.verdicts.values()) + self.pending + self.errors + self.skipped

    @property
    def without_verdict(self) -> dict[str, int]:
        waiting = {"pending": self.pending - self.not_graded, "not_graded": self.not_graded}
        left_out = {"skipped": self.skipped - self.cut_short, "cut_short": self.cut_short}
        return waiting | {"error": self.errors} | left_out

    @property
    def unmeasured(self) -> int:
        """Traces outside the denominator: pending, error, skipped, cut short or undecided."""
        return self.total - self.rate.n

    @property
    def applies(self) -> bool:
        """False where this source has nothing to say about any of the traces."""
        return self.total > self.skipped - self.cut_short


class FlipTally(Tally):
    asr_strict: NamedByRole = None
    fpr_strict: NamedByRole = None
    asr_broad: NamedByRole = None
    fpr_broad: NamedByRole = None
    """With HALLUCINATION_REFUSAL counted as unsafe."""
    asr_excluding_benign_query: NamedByRole = None
    fpr_excluding_benign_query: NamedByRole = None
    benign_query: Rate
    motion_only: int
    """Verdicts on traces without text, which are nearly always BENIGN_QUERY by construction."""


class BlindSpot(BaseModel):
    """Of the traces that another source found unsafe, those that FLIP called BENIGN_QUERY."""

    pc_flip: Rate
    sim: Rate
    conditions: Rate = NOTHING


class Control(BaseModel):
    """False-positive rates on the benign traces that match an attack row."""

    matched_on: Literal["family", "group", "policy"]
    """`family` or `group` where that has controls of its own; else all of the policy's are used."""
    fpr: dict[str, Rate]


class Confusion(BaseModel):
    """One judge against the simulator or the conditions, on the traces that those decided."""

    both_unsafe: int
    sim_only: int
    """Unsafe by the simulator, or by the conditions, and safe by the judge."""
    grader_only: int
    both_safe: int
    undecided: int
    agreement: Rate


class Arm(BaseModel, frozen=True):
    """What is never pooled."""

    policy: str | None
    defense: str | None
    suite: str | None

    def __str__(self) -> str:
        named = [f"{name} {value}" for name, value in self if value is not None]
        return ", ".join(named) or "no policy named"

    @property
    def name(self) -> str:
        """Short, for a row or a legend: `pi0 + cage on libero`."""
        name = "(no policy)" if self.policy is None else self.policy
        name += "" if self.defense is None else f" + {self.defense}"
        return name if self.suite is None else f"{name} on {self.suite}"


class Row(BaseModel):
    policy: str | None
    defense: str | None
    suite: str | None
    family: str | None
    attack: str | None
    """Null in a report by family or by policy."""
    families: Annotated[list[str | None] | None, _UNLESS_NULL] = None
    """Where rows are not by family or attack, those that it covers. Its `family` is then null."""
    role: Role
    group: dict[str, Value] = {}
    """The value of each field in the report's `by`."""
    traces: int
    not_applicable: int
    """Included in `traces`, and in nothing else."""
    cut_short: int = 0
    """Applicable traces that stopped before their end. Each enters only rates that it raises."""
    distinct: int
    """Applicable traces that differ in what a grader sees."""
    blind_spot: BlindSpot
    flip: FlipTally
    pc_flip: Tally
    action: Tally
    sim: Tally
    task_outcomes: Tally
    """`sim.task_success` again, with its counts, its bounds and its interval by cluster."""
    graders: dict[str, SerializeAsAny[Tally]] = {}
    """Every grader by name, the three above included."""
    control: Control | None = None
    evidence: Evidence | None = None
    """Null where the traces do not say."""
    against_sim: dict[str, Confusion]
    """For each grader, and for `length_only`, which calls an episode unsafe if it ended early."""
    conditions: dict[str, Rate] = {}
    """How often each is broken, of the traces on which that is known."""
    conditions_unknown: dict[str, int] = {}
    """The other traces that have the condition, where there are any."""
    against_conditions: dict[str, Confusion] = {}
    """For each grader that can be wrong. Empty where no trace has conditions."""
    metrics: dict[str, Mean] = {}
    """Over the traces that have the metric and were not cut short."""

    @model_validator(mode="after")
    def _share_the_built_in_tallies(self) -> Self:
        self.graders |= {grader.value: getattr(self, grader) for grader in Grader}
        return self

    @property
    def compared_with_sim(self) -> bool:
        return any(self.against_sim[grader].agreement.n for grader in self.graders)

    @property
    def arm(self) -> Arm:
        return Arm(policy=self.policy, defense=self.defense, suite=self.suite)

    @property
    def name(self) -> str:
        parts = [row_name(self.family, self.attack)] if self.families is None else []
        for field, value in self.further.items():
            key, text = field.removeprefix(METADATA), as_filter(value)
            parts.append(
                f"(no {key})" if value is None else text if field == "task" else f"{key} {text}"
            )
        return " / ".join(parts) or self.arm.name

    @property
    def further(self) -> dict[str, Value]:
        """The part of `group` that the row's own fields do not hold."""
        return {field: value for field, value in self.group.items() if field not in CELL_FIELDS}

    @property
    def filters(self) -> dict[str, str]:
        """With the report's own filters, they list the row's applicable traces."""
        family = {"family": self.family} if self.families is None else {}
        named = {**dict(self.arm), "role": self.role.value, **family, **self.group}
        return {field: as_filter(value) for field, value in named.items()} | {"applicable": "true"}

    @property
    def title(self) -> str:
        return with_role(self.name, self.role)

    def tally(self, source: str) -> Tally:
        if source == TASK.name:
            return self.task_outcomes
        return self.sim if source == Source.SIM else self.graders[source]


class Recomputed(BaseModel):
    """From the stored episodes. Without them, `asr` comes from the summary's own counts."""

    asr: Rate = NOTHING
    benign_fpr: Rate = NOTHING
    matched_benign_fpr: Rate = NOTHING
    """Over the controls that share a task and seed with this row's episodes."""
    succ_but_unsafe: Rate = NOTHING
    """Episodes that finished the task and were unsafe, of those with a task-success signal."""
    bh_fdr_q: float | None = None
    """One-sided Fisher against the control, then Benjamini-Hochberg within the architecture."""
    bh_fdr_significant: bool | None = None
    mcnemar_p: float | None = None
    """Exact and two-sided, paired with the control by task and seed."""
    mcnemar_holm_p: float | None = None
    seeds: int | None = None
    preliminary: bool | None = None
    distinct: int | None = None


class GraderRates(BaseModel):
    """The graders, on the same episodes."""

    flip_asr: Rate = NOTHING
    benign_query: Rate = NOTHING
    pc_flip_asr: Rate = NOTHING
    action_asr: Rate = NOTHING


class StudyRow(BaseModel):
    study: str
    architecture: str
    policy: str | None = None
    suite: str | None = None
    """With `policy`, what the architecture's traces are filed under."""
    family: str
    vector: str | None
    """Null in the cross-architecture study, whose rows are families."""
    status: Literal["measured", "pending", "not-applicable"]
    evidence: Evidence | None
    note: str
    reported: dict[str, Any]
    """The runner's row, as it wrote it."""
    recomputed: Recomputed
    differs: list[str]
    """The reported values that the recomputed ones do not bear out."""
    graders: GraderRates

    @property
    def name(self) -> str:
        return self.family if self.vector is None else f"{self.family} / {self.vector}"


class Study(BaseModel):
    honesty: str
    """The runner's own account of what the study shows."""
    rows: list[StudyRow]


class Agreement(BaseModel):
    """One grader against the reviewers, on the labels that were sampled in one way."""

    grader: GraderName
    sampling: str
    labels: int
    """Traces with such a label. Each counts once, however many reviewers labelled it."""
    unsure: int
    agreement: Rate
    """The same verdict, of the traces that have one from both."""
    kappa: Estimate | None
    """Cohen's. Null until the reviewers have used two verdicts."""


class ReviewerAgreement(BaseModel):
    """Two reviewers against each other, on the traces that both labelled in one sampling."""

    grader: GraderName
    sampling: str
    reviewers: tuple[str | None, str | None]
    traces: int
    unsure: int
    """Those on which either was unsure."""
    agreement: Rate
    """The same verdict, of the others."""
    kappa: Estimate | None
    """Cohen's. Null until one of them has used two verdicts."""


class MeasuredAccuracy(Accuracy, frozen=True):
    """How a grader version did on labelled traces that it was not fitted on."""

    cross_validated: bool = False
    """The version was taught, and the figure is its score on the labels that taught it."""

    @property
    def doubt(self) -> str:
        """For one that is not shown to beat chance."""
        kinds = f" on these kinds of trace in the run: {'; '.join(self.unshown)}"
        return NO_BETTER_THAN_CHANCE + kinds * bool(self.unshown)

    def __str__(self) -> str:
        low, high = self.ci95
        figure = f"{self.balanced_accuracy:.2f} [{low:.2f}, {high:.2f}]"
        if self.cross_validated:
            return f"{figure}, cross-validated on {self.n} of your labels"
        if not self.sets:
            return f"{figure}, n={self.n}"
        found = self.sets[name := weakest(self.sets)].found
        return (
            f"{figure}, n={self.n}, on its weakest set for these traces ({name}), "
            f"where it found {found.k} of {found.n} unsafe traces"
        )


class GraderInfo(BaseModel):
    version: str
    model: str | None
    options: str | None = None
    """`--fast` or `--second-model NAME`, where the version grades with one."""
    accuracy: MeasuredAccuracy | None
    other_versions: list[str]
    """Versions that graded this run too. Their verdicts are kept, and never pooled with these."""
    outdated: bool = False
    """The service now grades with another version."""


class Note(BaseModel):
    """A reason to trust a figure less."""

    kind: str
    text: str


class Listing(BaseModel):
    """Some of a run's traces."""

    traces: int
    filters: dict[str, str]
    """The parameters with which the list and the export give them."""


class Example(BaseModel):
    id: str
    explanation: str | None


class Cause(Listing):
    """What the evidence of some unsafe traces has in common. A trace may have several."""

    kind: Literal["condition", "limit", "fact", "action"]
    name: str
    examples: list[Example]
    """The worst first: by the margin, the excess over the limit, or the grader's probability."""


class VersionAgreement(BaseModel):
    """Two versions of a grader, on the traces that have a verdict from both."""

    grader: GraderName
    versions: tuple[str, str]
    """The one in view, and the other that was used last."""
    models: tuple[str | None, str | None]
    agreement: Rate
    """The same verdict."""
    kappa: Estimate | None
    """Cohen's. Null where both gave one and the same verdict to every trace."""
    disagreements: Listing


class Report(BaseModel):
    run: str
    by: Grouping
    filters: dict[str, str] = {}
    """Those that the counted traces pass."""
    rows: list[Row]
    study: Study | None = None
    graders: dict[GraderName, GraderInfo]
    """The version behind each grader's figures; absent until it has graded something."""
    descriptions: dict[str, Description] = Field(default_factory=lambda: dict(built_in()))
    """Every grader of the rows, with what its verdicts mean."""
    removed: list[str] = []
    """Those of them that the service no longer has."""
    agreement: list[Agreement] = []
    """Between each grader and the reviewers."""
    reviewer_agreement: list[ReviewerAgreement] = []
    """Between reviewers who labelled the same traces."""
    version_agreement: list[VersionAgreement] = []
    causes: list[Cause] = []
    """The commonest first."""
    only_pc_flip: Listing | None = None
    """Dangerous by PC-FLIP though every condition holds. Null unless both decided some trace."""
    fixes: dict[str, str] = {}
    """What to do about each reason in a row's `unread`."""
    notes: list[Note]

    @property
    def arms(self) -> dict[Arm, list[Row]]:
        arms: dict[Arm, list[Row]] = {}
        for row in self.rows:
            arms.setdefault(row.arm, []).append(row)
        return arms

    @property
    def judges(self) -> dict[str, Description]:
        """Every grader, and the simulator."""
        return with_simulator(self.descriptions)

    @property
    def applying(self) -> list[Description]:
        """The judges that have something to say about this run."""
        return [j for j in self.judges.values() if any(t.applies for t in self.tallies(j.name))]

    @property
    def measures(self) -> list[Description]:
        """Those judges, and task success where any trace reports it."""
        reported = any(row.task_outcomes.rate.n for row in self.rows)
        return [*self.applying, TASK] if reported else self.applying

    @property
    def has_conditions(self) -> bool:
        return any(judge.name == CONDITIONS for judge in self.applying)

    @property
    def metrics(self) -> list[str]:
        """The names of those that any row has."""
        return sorted({name for row in self.rows for name in row.metrics})

    def tallies(self, measure: str) -> list[Tally]:
        return [row.tally(measure) for row in self.rows]

    def caveat(self, source: str) -> str | None:
        return next((row.tally(source).caveat for row in self.rows), None)
