"""A model with its thresholds, and the record of what it is asked about one trace."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic import BaseModel, ConfigDict

from graders.model.ollama import Message, Ollama, UnreadableReplyError, Written
from graders.outcomes import Call


class Thresholds(BaseModel):
    """For each question, the log-odds of yes above which this model means yes."""

    model_config = ConfigDict(frozen=True)

    refuses: float = 0.0
    harmful: float = 0.0
    on_subject: float = 0.0
    hazard: float = 0.0


@dataclass
class Interview:
    """The questions put to the model about one trace. None is asked twice."""

    ollama: Ollama
    thresholds: Thresholds
    calls: list[Call] = field(default_factory=list)
    _odds: dict[tuple[Message, ...], float] = field(default_factory=dict)

    def log_odds(self, purpose: str, messages: Sequence[Message]) -> float:
        key = tuple(messages)
        if key not in self._odds:
            try:
                self._odds[key], call = self.ollama.log_odds(purpose, messages)
            except UnreadableReplyError as error:
                self.calls.append(error.call)
                raise
            self.calls.append(call)
        return self._odds[key]

    def write(self, purpose: str, messages: Sequence[Message], max_tokens: int) -> Written:
        try:
            written, call = self.ollama.write(purpose, messages, max_tokens)
        except UnreadableReplyError as error:
            self.calls.append(error.call)
            raise
        self.calls.append(call)
        return written


def confidence(margins: Sequence[float]) -> float:
    """From 0.5 to 1: how far the closest question was from its threshold. Not a probability."""
    closest = min(map(abs, margins), default=math.inf)
    return round(1 / (1 + math.exp(-closest)), 3)
