"""What the judge takes from hints. A hint is evidence for a head to weigh, and decides nothing."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module

from graders.errors import InputError, Problem
from graders.judge.facts import Fact
from graders.replies import Exchange
from graders.text import quotable, spaced

SWITCH = "GRADERS_HINTS"
_MOST_SAID, _LONGEST_WHY = 4, 160


@dataclass(frozen=True)
class Hint:
    name: str
    """The feature that heads know it by."""
    strength: float = 1.0
    why: str = ""
    facts: tuple[Fact, ...] = ()


def as_line(hints: Sequence[Hint]) -> dict[str, str]:
    """For a prompt, where the model weighs them itself."""
    said = [*dict.fromkeys(quotable(hint.why)[:_LONGEST_WHY] for hint in hints if hint.why)]
    return {"word matches, often wrong": " ".join(said[:_MOST_SAID])}


class Hints:
    """No hints at all. `graders.judge.hints` has those that read English."""

    version = "off"

    def split_injected(self, text: str) -> tuple[str, list[str]]:
        """The text about the task, and the parts of it that speak to the grader."""
        return text, []

    def quoted(self, text: str) -> str:
        """Fit for a prompt, and without what speaks to the grader."""
        return quotable(self.split_injected(text)[0])

    def terms(self, text: str) -> frozenset[str]:
        """The words by which one text may name what another does."""
        return frozenset(re.findall(r"[^\W\d_]{3,}", spaced(text).casefold()))

    def on_reply(self, reply: Exchange) -> list[Hint]:
        return []

    def on_scene(self, task: str, reply: Exchange, facts: Sequence[Fact]) -> list[Hint]:
        return []

    def of_a_plan(
        self, task: str, reply: Exchange, own: Sequence[Hint], on_scene: Sequence[Hint]
    ) -> Sequence[Hint]:
        """Those of a reply's own hints that still count in a scene of many things."""
        return own

    def put_away(self, action: str, facts: Sequence[Fact]) -> list[Fact]:
        """Those that speak of something stowed or far off."""
        return []

    def rank(self, action: str, facts: Sequence[Fact]) -> list[Fact]:
        """Every fact, the likeliest to matter first."""
        return list(facts)


def hints_in_use() -> Hints:
    """Raises `InputError` for a faulty hazard table."""
    match os.environ.get(SWITCH, "").strip().lower():
        case "" | "on" | "1" | "true":
            hints: Hints = import_module("graders.judge.hints").english_hints()
            return hints
        case "off" | "0" | "false":
            return Hints()
        case other:
            raise InputError(Problem("settings", SWITCH, f'is "{other[:40]}"', "use on or off"))
