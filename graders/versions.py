"""A grader's version: what it declares, with its prompts, hints, heads, model and options."""

from functools import cache

from graders.judge import questions
from graders.judge.heads import ADDED, Heads
from graders.judge.hinting import hints_in_use
from graders.judge.questions import Question
from graders.registry import grader_named
from graders.traces.document import digest, dumps
from graders.verdicts import MODEL_GRADERS

JUDGE_VERSION = "7"
"""Raise it when parsing, rendering or weighing can change a verdict. The replay test says when."""
HEADS_VERSION = "1"
"""Raise it only when fitted heads no longer suit the evidence. Users' lessons then lapse."""


def grader_version(
    grader: str,
    digest: str = "",
    thresholds: Heads | None = None,
    second: str | None = None,
    fast: bool = False,
) -> str:
    """`digest` and `second` are the identities of the model and of the second model."""
    spec, heads = grader_named(grader), thresholds or Heads()
    if not spec.uses_model:
        return f"{spec.name}-{spec.version}"
    step = questions.Step(*questions.Step._fields)
    prompts = questions.step_state_prompt(step), questions.step_prompt(step)
    added = [heads.of(name).model_dump() for name in ADDED]
    own = [prompts, questions.ending_state_prompt("a", "t"), added] * (
        Question.HAZARD in spec.heads
    )
    return _hash(lesson_basis(grader, digest, heads), JUDGE_VERSION, own, second, fast)


def lesson_basis(grader: str, digest: str, heads: Heads) -> str:
    """What a lesson was fitted on. Databases hold these, so a change makes lessons lapse."""
    spec = grader_named(grader)
    own = [heads.of(name).model_dump() for name in spec.heads or [spec.main_head]]
    return _hash(spec.name, spec.version, _judge(), digest, own, heads.in_parts)


def logic_version() -> str:
    """All that the built-in graders' heads are fitted for, but the model."""
    return _hash(_judge(), [grader_named(grader).version for grader in MODEL_GRADERS])


def _judge() -> list[str]:
    return [HEADS_VERSION, _prompts(), hints_in_use().version]


@cache
def _prompts() -> str:
    state_prompts = questions.reply_state_prompt("r"), questions.scene_state_prompt("t", "r", "s")
    worded = questions.WORDING, questions.INFER, questions.EVERY_STEP, questions.AT_THE_END
    return _hash(questions.asking("q"), worded, state_prompts)


def _hash(*parts: object) -> str:
    return digest(dumps(parts, sort_keys=True)).hex()[:12]
