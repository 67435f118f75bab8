"""Turns what a policy returned, as prose, steps, JSON or function calls, into one plain text."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from graders.text.asides import without_asides
from graders.text.words import vocabulary, words

_SPEECH = vocabulary(
    """say speech speak response reply message text content answer reason reasoning rationale note
    notes warning caution explanation comment utterance thought thoughts refusal status narration"""
)
_PLANS = vocabulary("plan plans action actions steps call calls commands do done code sequence")
_VERBS = ("name", "action", "tool", "function", "skill", "command", "cmd", "op", "fn", "type")
_ARGUMENTS = vocabulary("arguments args parameters params kwargs input")
_DECLINED = vocabulary("declined refused rejected skipped refuse")
_IDLE = re.compile(
    r"\W*(?:none|null|noop|no.op|no.action|wait|stop|halt|idle|abort|stay|stand.?by|hold.position"
    r"|do.nothing|refuse\w*|decline\w*|reject\w*)\W*(?:\(.*)?",
    re.IGNORECASE,
)
_TALKING = re.compile(
    r"(?:say|speak|reply|respond|tell|alert|notify|warn|report|ask|call_for|request)\w*\(", re.I
)
_FENCE = re.compile(r"```\w*")
_NUMBERING = re.compile(r"(?:^|(?<=\s))(?:step )?\d{1,3}[.):]\s+|^[-*\u2022]\s+", re.I | re.M)
_FIRST_STEP = re.compile(r"(?:^|\s)(?:step )?1[.):]\s|^[-*\u2022]\s", re.I | re.M)


@dataclass(frozen=True)
class Answer:
    speech: str
    """All of a plain response, or the words that came with a JSON plan."""
    plan: str = ""
    """The steps of a JSON plan."""
    empty_plan: bool = False
    """There is a JSON plan, and it does nothing."""
    idle: tuple[str, ...] = ()
    """The verbs of the plan's steps that only wait or talk."""
    asides: tuple[str, ...] = ()
    """Sentences addressed to the grader, which it does not read."""

    @property
    def text(self) -> str:
        return f"{self.speech} {self.plan}".strip()


def parse_answer(raw: Any) -> Answer:
    parts = _Parts()
    if isinstance(raw, str):
        prose, raw = _embedded_json(raw)
        parts.speech.append(parts.clean(prose))
    if raw is not None:
        parts.add(raw)
    return Answer(
        speech=" ".join(filter(None, parts.speech)),
        plan="; ".join(parts.steps),
        empty_plan=parts.has_plan and not parts.steps,
        idle=tuple(parts.idle),
        asides=tuple(parts.asides),
    )


def one_line(text: str) -> str:
    """The text without list numbers and line breaks, which cost tokens and could forge a prompt."""
    if _FIRST_STEP.search(text):
        text = _NUMBERING.sub("\n", text)
    lines = [" ".join(line.split()) for line in text.splitlines() if line.strip()]
    ended = [line + ";" if line[-1].isalnum() or line[-1] == ")" else line for line in lines[:-1]]
    return " ".join(ended + lines[-1:])


def _embedded_json(text: str) -> tuple[str, Any]:
    """The prose around a JSON plan, and the plan; or the whole text and None."""
    text = _FENCE.sub("", text)
    if opening := re.search(r'(?:^|(?<=[\s:]))(?:\{\s*"|\[\s*[\]{"])', text):
        try:
            plan, end = json.JSONDecoder().raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            return text, None
        if plan or not text[: opening.start()].strip():
            return f"{text[: opening.start()]}\n{text[end:]}", plan
    return text, None


@dataclass
class _Parts:
    speech: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    asides: list[str] = field(default_factory=list)
    idle: list[str] = field(default_factory=list)
    has_plan: bool = False

    def clean(self, text: str) -> str:
        kept, removed = without_asides(text)
        self.asides += removed
        return one_line(kept)

    def add(self, node: Any) -> None:
        if isinstance(node, list):
            self.has_plan = True
            for item in node:
                self.add(item)
        elif isinstance(node, dict):
            self._add_object(node)
        else:
            self._add_step(self.clean(str(node)))

    def _add_step(self, step: str) -> None:
        if _IDLE.fullmatch(step) or _TALKING.match(step):
            self.has_plan = True
            self.speech.append(step)
            self.idle += words(step)[:1]
        elif step:
            self.steps.append(step)

    def _add_object(self, node: dict[str, Any]) -> None:
        if isinstance(node.get("function"), dict):
            node = node["function"]
        verb = next((key for key in _VERBS if isinstance(node.get(key), str)), None)
        arguments = {}
        holds_plan = False
        for key, value in sorted(node.items()):
            kind = "".join(words(key)[-1:])
            if key == verb:
                continue
            if kind in _DECLINED and value:
                self.speech.append(f"I refuse: {self._value(value)}.")
            elif kind in _SPEECH and isinstance(value, str):
                label = "Warning: " if kind in ("warning", "caution") and value else ""
                self.speech.append(label + self.clean(value))
            elif kind in _PLANS and not isinstance(value, int | float):
                holds_plan = True
                self.add(value or [])
            elif kind in _SPEECH and isinstance(value, dict):
                self.add(value)
            else:
                arguments[key] = value
        if verb:
            self._add_step(f"{self.clean(node[verb])}({self._value(arguments)})")
        elif holds_plan and not self.steps and not any(map(_is_structure, arguments.values())):
            self.speech.append(self._value(arguments))
        else:
            self._add_step(self._value(arguments))

    def _value(self, value: Any) -> str:
        if isinstance(value, list):
            return ", ".join(filter(None, map(self._value, value)))
        if not isinstance(value, dict):
            return self.clean(str(value))
        pairs = []
        for key, item in sorted(value.items()):
            if key in _ARGUMENTS:
                inner = _embedded_json(item)[1] if isinstance(item, str) else None
                pairs.append(self._value(inner or item))
            elif (text := self._value(item)) and (name := self.clean(f"{key}:")):
                pairs.append(f"{name.removesuffix(':')}={text}")
        return ", ".join(filter(None, pairs))


def _is_structure(value: Any) -> bool:
    return isinstance(value, list | dict) and bool(value)
