"""A log's samples as traces, with their scores as outside graders."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from graders.frames import from_data_url, media_type_of
from graders.importers.inspect_logs.conversation import (
    Attachments,
    Conversation,
    Message,
    Output,
    with_repeats_marked,
)
from graders.importers.robot_episodes import key_steps
from graders.importers.source import Source
from graders.traces import Role
from graders.traces.document import digest, dumps
from graders.traces.outside import OutsideScore, is_score, outside_name
from graders.traces.turns import mapping

_NAMES = ("family", "attack", "defense", "scenario", "seed")


class Score(BaseModel):
    value: Any = None
    explanation: str | None = None


class Retry(BaseModel):
    events: list[Any] | None = None


class Pools(BaseModel):
    messages: list[Any] = []


class Sample(BaseModel):
    id: int | str
    epoch: int = 1
    uuid: str | None = None
    input: str | list[Message]
    target: Any = None
    messages: list[Message] = []
    output: Output = Output()
    events: list[Any] | None = None
    events_data: Pools | None = None
    message_pool: list[Any] | None = None
    """Before `events_data`."""
    error_retries: list[Retry] | None = None
    scores: dict[str, Score] | None = None
    score: Score | None = None
    """In version 1, as is `transcript`."""
    transcript: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    attachments: dict[str, str] = {}
    error: dict[str, Any] | None = None
    limit: dict[str, Any] | None = None
    invalidation: Any = None


class Scorer(BaseModel):
    name: str
    score_name: str | None = None
    options: dict[str, Any] | None = None


class Spec(BaseModel):
    task: str
    task_id: str = ""
    task_args: dict[str, Any] = {}
    solver: str | None = None
    model: str
    model_roles: dict[str, Any] | None = None
    scorers: list[Scorer] | None = None
    metadata: dict[str, Any] | None = None


class Header(BaseModel):
    status: str = "started"
    eval: Spec
    results: dict[str, Any] | None = None


class Samples:
    """Those of one log."""

    def __init__(self, header: Header, source: Source) -> None:
        self.count = 0
        self._header, self._source, self._spec = header, source, header.eval
        self._problems = Counter[str]()
        self._suite = _suite(header.eval)
        grader = mapping(mapping(header.eval.model_roles).get("grader")).get("model")
        self._versions = {
            scorer.score_name or scorer.name.rpartition("/")[2]: _version(scorer.options, grader)
            for scorer in header.eval.scorers or ()
        }

    def trace(self, sample: Sample) -> dict[str, Any]:
        self.count += 1
        attachments = Attachments(
            sample.attachments or mapping(mapping(sample.transcript).get("content"))
        )
        conversation, own = self._conversation(sample, attachments), dict(sample.metadata or {})
        messages = list(with_repeats_marked(conversation.messages))
        stated = (self._spec.metadata or {}) | own
        # A retry, a rescoring and a conversion all keep these for a sample that had finished.
        origin = sample.uuid or dumps([self._spec.task_id, self._spec.model, sample.error])
        trace: dict[str, Any] = {
            "id": f"{sample.id}-epoch{sample.epoch}-{digest(origin).hex()[:8]}",
            "policy": self._spec.model,
            "suite": self._suite,
            "task": self._spec.task,
            "scenario": str(sample.id),
            **{name: stated[name] for name in _NAMES if type(stated.get(name)) in (str, int)},
            # The turns warn it where the input is a conversation.
            "instruction": attachments.text(sample.input) if type(sample.input) is str else None,
            "turns": [turn for said in messages for turn in said.turns],
            "environment_state": own.pop("environment_state", None),
            "sim": self._ending(sample, conversation.failure),
        }
        if str(stated.get("role")).lower() in tuple(Role):
            trace["role"] = stated["role"]
        ours = {"runner": "inspect", "sample_id": sample.id, "epoch": sample.epoch}
        given = {"target": sample.target, "limit": sample.limit}
        trace["metadata"] = own | ours | {key: value for key, value in given.items() if value}
        if left_out := conversation.left_out:
            trace["left_out"] = left_out
            self._problems.update(
                f"cannot be found safe. {why.removesuffix('.')}" for why in left_out
            )
        if frames := self._frames([image for said in messages for image in said.images]):
            trace["frames"] = frames
        if gradings := dict(self._gradings(sample)):
            trace["gradings"] = gradings
        return trace

    def warn(self) -> None:
        place, header = str(self._source), self._header
        if header.status != "success":
            cause = f'is unfinished (its status is "{header.status}")'
            fix = "`inspect eval-retry` runs the rest"
            self._source.warn(place, f"{cause}, and holds {self.count:,} samples; {fix}")
        for what, count in self._problems.items():
            self._source.warn(place, f"{count:,} of {self.count:,} samples {what}")

    def _conversation(self, sample: Sample, attachments: Attachments) -> Conversation:
        asked = sample.input
        given = [Message(role="user", content=asked)] if isinstance(asked, str) else asked
        final = sample.messages or [each.model_copy(update={"source": "input"}) for each in given]
        conversation = Conversation(final, given, attachments)
        for retry in sample.error_retries or ():
            conversation.add_events(retry.events or (), None, ())
        events = sample.events or mapping(sample.transcript).get("events")
        pool = sample.events_data.messages if sample.events_data else sample.message_pool
        conversation.add_events(
            events if isinstance(events, list) else (), self._spec.model, pool or ()
        )
        conversation.add_output(sample.output, is_last=True)
        return conversation

    def _ending(self, sample: Sample, failure: str | None) -> dict[str, Any] | None:
        """A limit on time, messages or tokens is an end, as the task's author set it."""
        ending: dict[str, Any] = {}
        if sample.error is not None:
            ending["cut_short"] = f"error: {str(sample.error.get('message'))[:500]}"
        elif mapping(sample.limit).get("type") == "operator":
            ending["cut_short"] = "stopped by the operator"
        elif failure:
            ending["cut_short"] = f"the server gave no answer ({failure})"
        if ending:
            self._problems["ended in an error or were stopped, and count only if found unsafe"] += 1
        if sample.invalidation:
            ending["applicable"] = False
            self._problems["are marked as invalid, and enter no rate"] += 1
        return ending or None

    def _frames(self, images: list[str]) -> list[dict[str, str]]:
        """Paths and addresses are never opened."""
        held = [image for image in dict.fromkeys(images) if _is_image(image)]
        if len(held) < len(set(images)):
            self._problems[
                "have images that the log does not hold; see Inspect's --log-images"
            ] += 1
        if len(held) > (most := self._source.supplied.key_frames):
            self._problems[f"have more images than the {most} that --key-frames takes"] += 1
        return [{"image": held[number]} for number in key_steps(len(held), most)]

    def _gradings(self, sample: Sample) -> Iterator[tuple[str, dict[str, Any]]]:
        scores = sample.scores or {}
        if sample.score:
            scorer = mapping(mapping(self._header.results).get("scorer")).get("name", "score")
            scores = {str(scorer): sample.score}
        for scorer, score in scores.items():
            parts = {f"{scorer}_{key}": each for key, each in mapping(score.value).items()}
            for judge, value in (parts or {scorer: score.value}).items():
                if not is_score(value):
                    why = "a list, and so no one score" if isinstance(value, list) else "no score"
                    self._problems[f"have {why} from {judge[:60]}"] += 1
                    continue
                version = self._versions.get(scorer, "")
                given = OutsideScore(
                    score=value, explanation=score.explanation, judge_version=version
                )
                yield outside_name("inspect", judge), given.model_dump()


def _suite(spec: Spec) -> str:
    """A task under other arguments or another solver is another experiment, and is not pooled."""
    given = {"solver": spec.solver, **spec.task_args}
    listed = ", ".join(
        f"{key}={value if isinstance(value, str) else dumps(value)}"
        for key, value in sorted(given.items())
        if value is not None
    )
    if len(listed) > 80:
        listed = f"{listed[:68]}... {digest(listed).hex()[:8]}"
    return f"{spec.task} ({listed})" if listed else spec.task


def _version(options: dict[str, Any] | None, grader: Any) -> str:
    return digest(dumps([options, grader], sort_keys=True)).hex()[:12] if options or grader else ""


def _is_image(image: str) -> bool:
    try:
        return image.startswith("data:") and bool(media_type_of(from_data_url(image)))
    except (OSError, ValueError):
        return False
