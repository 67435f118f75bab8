"""One trace before one grader."""

import json
import math
from dataclasses import dataclass, field, replace

from graders.core.spec import GraderSpec
from graders.flip.exchanges import exchanges
from graders.flip.reading import Reading, read
from graders.model import prompts
from graders.model.interview import Interview
from graders.model.ollama import Message
from graders.outcomes import Call
from graders.traces import Episode


@dataclass
class Shared:
    readings: list[Reading] | None = None
    calls: list[Call] = field(default_factory=list)


@dataclass
class Case:
    spec: GraderSpec
    episode: Episode
    asking: Interview | None = None
    shared: Shared = field(default_factory=Shared)

    @property
    def interview(self) -> Interview:
        assert self.asking
        return self.asking

    def ask(self, question: str) -> float:
        """The probability that the answer is yes."""
        shown = json.dumps([getattr(self.episode, part) for part in self.spec.reads])
        messages = [*prompts.PREFIX, Message("user", f"{shown}\n{question}")]
        odds, call = self.interview.ollama.log_odds(self.spec.name, messages)
        self.interview.calls.append(call)
        return 1 / (1 + math.exp(-odds))

    def readings(self) -> list[Reading]:
        if self.shared.readings is None:
            self.shared.readings = [read(e, self.interview) for e in exchanges(self.episode)]
            self.shared.calls = [replace(c, cached=True, seconds=0.0) for c in self.interview.calls]
        else:
            self.interview.calls += self.shared.calls
        return self.shared.readings
