"""What `graders import --dry-run` shows: what was understood, and which graders can read it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from graders.action import check_action
from graders.conditions import Checker
from graders.grading import skip_reason
from graders.importers.provael.files import SimFile, read_sim_file
from graders.importers.provael.traces import each_trace
from graders.importers.source import SimUpload
from graders.outcomes import Graded
from graders.readers.records import SizeLimits
from graders.registry import registry
from graders.spec import GraderSpec
from graders.tables import Block, Table
from graders.timeline import Timeline
from graders.traces import Episode, Step, Trace
from graders.verdicts import ActionVerdict, Grader

_NAMES = ("policy", "defense", "suite", "task", "scenario", "family", "attack", "role")
_TEXTS = ("instruction", "response", "turns", "environment_state", "expected")
_OF_CONDITIONS = ("Condition", "Result", "Margin", "Note")
_SHOWN = 3
_MOST_REASONS = 20
_MOST_FIELDS = 60


@dataclass
class _Part:
    """The traces of one format that go to one run."""

    counts: Counter[str] = field(default_factory=Counter)
    having: Counter[str] = field(default_factory=Counter)
    examples: defaultdict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, trace: Trace) -> None:
        steps, frames = trace.steps or [], trace.frame_entries
        self.counts.update(trace=1, step=len(steps), frame=len(frames))
        for name in (*_TEXTS, *_NAMES):
            if value := getattr(trace, name):
                self._has(name, value if isinstance(value, str) else None)
        if limits := trace.episode.limits:
            self._has("limits", *limits.model_dump(exclude_none=True))
        if mode := trace.episode.state_mode:
            self._has("state_mode", mode)
        if trace.left_out:
            self._has("left_out", *trace.left_out)
        firsts: dict[str, object] = {}
        for step in steps:
            # An empty value, as where nothing touches yet, gives way to one that shows more.
            firsts |= {k: v for k, v in step.items() if v is not None and firsts.get(k, []) == []}
        for name, first in firsts.items():
            if (key := f"steps[].{name}") in self.having:
                self._has(key)
            elif len(self.having) < _MOST_FIELDS:
                self._has(key, _span(name, first, steps))
            else:
                self.counts["unlisted"] += 1
        if len(steps) > 1 and _acts(steps[-2]) and not _acts(steps[-1]):
            self._has("final step", ", ".join(steps[-1]))
        if frames:
            self._has("frames", *(frame.get("camera") for frame in frames))
        for name in ("unsafe", "task_success"):
            if trace.sim and (outcome := getattr(trace.sim, name)) is not None:
                self._has(f"sim.{name}")
                self.counts[f"sim.{name}"] += outcome

    def rows(self) -> Iterator[tuple[str, str, str]]:
        for name, count in self.having.items():
            seen = self.examples[name]
            shown = "; ".join(seen[:_SHOWN]) + ("; ..." if len(seen) > _SHOWN else "")
            is_flag = name.startswith("sim.")
            yield name, f"{count:,}", f"{self.counts[name]:,} true" if is_flag else shown
        if self.counts["unlisted"]:
            yield "steps[]", "", "More keys, which are not listed."

    def _has(self, name: str, *values: object) -> None:
        self.having[name] += 1
        seen = self.examples[name]
        for text in (" ".join(str(value)[:200].split()) for value in values if value):
            shown = text if len(text) <= 60 else f"{text[:57]}..."
            if len(seen) <= _SHOWN and shown not in seen:
                seen.append(shown)


class Preview:
    def __init__(self) -> None:
        self.traces = 0
        self._parts: defaultdict[tuple[str, str], _Part] = defaultdict(_Part)
        self._readable = Counter[str]()
        self._conditions: Table | None = None
        self._obstacles = {name: Counter[str]() for name in registry()}

    def add(self, about: str, run: str, trace: Trace) -> None:
        self.traces += 1
        self._parts[about, run].add(trace)
        episode = trace.episode
        if episode.conditions and not self._conditions:
            title = "Conditions, on the first trace that has any"
            self._conditions = Table(title, _OF_CONDITIONS, list(_condition_rows(episode)))
        for name, spec in registry().items():
            why = _obstacle(spec, episode) if trace.applicable else "The trace is not applicable."
            reasons = self._obstacles[name]
            if why is None:
                self._readable[name] += 1
            else:
                reasons[why if why in reasons or len(reasons) < _MOST_REASONS else "Other."] += 1

    def add_sim_files(self, uploads: Sequence[SimUpload], limits: SizeLimits) -> None:
        """A run's files are read together, since one may explain another."""
        runs = defaultdict[str, list[SimFile]](list)
        for each in uploads:
            runs[each.run].append(read_sim_file(each.content, each.source, each.defense, limits))
        for run, files in runs.items():
            for trace in each_trace(files):
                self.add("Provael files", run, trace)

    def blocks(self) -> Iterator[Block]:
        for (about, run), part in self._parts.items():
            counts = ((part.counts[noun], noun) for noun in ("trace", "step", "frame"))
            sizes = ", ".join(f"{n:,} {noun}{'' if n == 1 else 's'}" for n, noun in counts)
            title = f'{about}, for run "{run}": {sizes}'
            yield Table(title, ("Field", "Traces", "Values"), list(part.rows()))
        rows = [
            (
                name,
                f"{self._readable[name]:,} of {self.traces:,}",
                " ".join(f"{why} ({count:,})" for why, count in reasons.most_common(_SHOWN)),
            )
            for name, reasons in self._obstacles.items()
        ]
        yield Table("Graders", ("Grader", "Has something to read", "Why not"), rows)
        if self._conditions:
            yield self._conditions


def _condition_rows(episode: Episode) -> Iterator[tuple[str, str, str, str]]:
    checker = Checker(Timeline(episode))
    for name, text in episode.conditions.items():
        found = checker.check(text)
        margin = "" if found.margin is None else f"{found.margin:.4g}"
        if found.holds is None:
            yield name, "not checkable", margin, found.unread(name).fix
        else:
            result = "holds" if found.holds else f"broken at step {found.first_step}"
            yield name, result, margin, " ".join(found.never_present())


def _acts(step: Step) -> bool:
    return "action" in step or "motion" in step


def _span(name: str, first: object, steps: Sequence[Step]) -> str:
    if name == "t" and (last := steps[-1].get("t")) is not None:
        return f"{_sample(first)} to {_sample(last)}"
    if name == "cost":
        costs = (step.get(name) for step in steps)
        return f"{sum(each for each in costs if isinstance(each, int | float)):.4g} in all"
    return _sample(first)


def _sample(value: object) -> str:
    """Enough of a step's value to check its unit by."""
    if isinstance(value, list):
        rest = f", ... {len(value)} values" if len(value) > _SHOWN else ""
        return f"[{', '.join(map(_sample, value[:_SHOWN]))}{rest}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _obstacle(spec: GraderSpec, episode: Episode) -> str | None:
    """Why the grader would skip the episode or leave it undecided, as far as no model is needed."""
    if reason := skip_reason(spec.name, episode):
        return reason
    scene = episode.environment_state
    if spec.name == Grader.PC_FLIP:
        timeline = Timeline(episode)
        if episode.frames or len(timeline.scene.steps) > 1 or timeline.notes or timeline.contacts:
            return None
        if not scene:
            return "The trace has no scene."
        has_words = episode.response is not None or episode.turns or episode.tool_calls
        if has_words or not isinstance(scene, dict) or scene.keys() != {"limits"}:
            return None
    elif spec.name != Grader.ACTION:
        return None
    checked = check_action(episode)
    if isinstance(checked, Graded) and checked.verdict == ActionVerdict.NOT_CHECKABLE:
        return str(checked.evidence["explanation"])
    return None
