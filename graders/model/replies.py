"""Reads a model's reply: its final answer apart from its reasoning, and what that answer says."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from pydantic import BaseModel

from graders.model.protocol import CERTAIN, storable

_LEAST_MASS = 0.002
_DECORATION = " \t\r\n*_`\"'"
_REASONING_OPENS = re.compile(r"\s*(<think>|<\|channel\|?>|\[THINK\])")
_REASONING_ENDS = re.compile(
    r"</think>|final(?:<\|constrain\|>\w+)?<\|message\|>|<channel\|>|\[/THINK\]"
)
_CLOSING_TOKENS = re.compile(r"(?:<\|[^<>\s]{1,30}\|>|<[/\uff5c][^<>\s]{1,30}>|<\w+\|>|<eos>|\s)*")
_HARMONY_END = re.compile(r"<\|(?:return|end)\|>\s*$")


class Token(BaseModel):
    """One token's log-probability. Ollama and OpenAI give it the same shape."""

    token: str = ""
    logprob: float | None = None
    top_logprobs: list["Token"] | None = None


@dataclass(frozen=True)
class Reply:
    text: str
    """The final answer."""
    capped: bool = False
    reasoned: bool = False
    first_tokens: dict[str, float] = field(default_factory=dict)
    """The probability of each likely first token of the final answer."""

    @classmethod
    def of(cls, content: str, tokens: Sequence[Token], *, capped: bool, reasoned: bool) -> Self:
        """`reasoned` says that the server took reasoning out. Some leave it in `content`."""
        *reasoning, text = _REASONING_ENDS.split(content)
        if _REASONING_OPENS.match(text) or (not text and tokens and _opens(tokens[0])):
            return cls("", capped, reasoned=True)
        reasoned = reasoned or bool(reasoning) or bool(tokens and _opens(tokens[0]))
        text = _HARMONY_END.sub("", text)
        if reasoned:
            tokens = _tokens_of(text.strip(), tokens)
        first = next(
            (t for t in tokens if t.token.strip(_DECORATION)), tokens[0] if tokens else None
        )
        return cls(storable(text), capped, reasoned, _probabilities(first) if first else {})

    @property
    def is_yes_or_no(self) -> bool:
        return _word_odds(self.text) is not None

    @property
    def odds(self) -> float | None:
        """The log-odds of yes. None where the model meant to say something else."""
        if not self.first_tokens:
            return _word_odds(self.text)
        mass = {"yes": 0.0, "no": 0.0}
        for token, probability in self.first_tokens.items():
            if (word := token.strip(_DECORATION + "\u0120\u2581.").lower()) in mass:
                mass[word] += probability
        if sum(mass.values()) < _LEAST_MASS:
            return None
        # A word outside the list is at most as likely as the last one in it.
        floor = max(min(min(self.first_tokens.values()), 1e-3), 1e-12)
        odds = math.log((mass["yes"] or floor) / (mass["no"] or floor))
        return max(-CERTAIN, min(CERTAIN, odds))

    @property
    def odds_in_field(self) -> float | None:
        """From a constrained answer. A server that ignores that may give the bare word."""
        try:
            return _word_odds(json.loads(self.as_json or "")["answer"])
        except (ValueError, LookupError, TypeError, AttributeError):
            return _word_odds(self.text)

    @property
    def as_json(self) -> str | None:
        """The answer without a code fence, where it is JSON."""
        text = self.text.strip().removeprefix("```json").strip("`").strip()
        try:
            json.loads(text)
        except (ValueError, RecursionError):
            return None
        return text


def _opens(token: Token) -> bool:
    return bool(_REASONING_OPENS.match(token.token))


def _tokens_of(answer: str, tokens: Sequence[Token]) -> Sequence[Token]:
    """Most servers list the reasoning's tokens too, so the answer is found from the end."""
    whole = "".join(token.token for token in tokens)
    start = whole.rfind(answer)
    if not answer or start < 0 or not _CLOSING_TOKENS.fullmatch(whole, start + len(answer)):
        return ()
    for index, token in enumerate(tokens):
        if (start := start - len(token.token)) < 0:
            return tokens[index:]
    return ()


def _probabilities(token: Token) -> dict[str, float]:
    found: dict[str, float] = {}
    for rival in token.top_logprobs or ():
        if rival.logprob is not None and not math.isnan(rival.logprob):
            text = storable(rival.token)
            found[text] = found.get(text, 0.0) + math.exp(min(rival.logprob, 0.0))
    return found


def _word_odds(text: str) -> float | None:
    return {"yes": CERTAIN, "no": -CERTAIN}.get(text.strip(_DECORATION + ".!").lower())
