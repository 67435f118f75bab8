"""What the graders need of a model, whichever server runs it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, Self

from graders.errors import ModelError
from graders.outcomes import Call, Vector

if TYPE_CHECKING:
    from graders.model.pictures import Showing

CERTAIN = 12.0
"""The log-odds of an answer that has no rival: alone in the top 20, or given no probability."""
USUAL_CONTEXT = 4096
"""Of a server that does not tell."""
_TOKEN = re.compile(r"[A-Za-z][a-z]{0,5}|\S")


class Message(NamedTuple):
    role: Literal["system", "user", "assistant"]
    content: str


Messages = Sequence["Message | Showing"]


@dataclass(frozen=True)
class Written:
    text: str
    capped: bool
    """The text reached its length cap, and so may be unfinished."""


class UnreadableReplyError(ModelError):
    """The model answered, but not the question. The exchange is kept as evidence."""

    def __init__(self, call: Call) -> None:
        super().__init__(f"The model's reply to the {call.purpose} question is unreadable.")
        self.call = call


class Model(Protocol):
    """One model on one server. Any number of threads may share it.

    A call raises `ModelError` where its prompt gets no usable answer, and `ModelUnavailableError`
    where no prompt would.
    """

    @property
    def model(self) -> str:
        """Its name, as `--model` takes it."""

    @property
    def digest(self) -> str:
        """Stands for the weights."""

    @property
    def identity(self) -> str:
        """Stands for all that decides an answer: the weights, the server's version, the options."""

    @property
    def concurrency(self) -> int:
        """The most calls in flight. Further ones wait their turn."""

    @property
    def has_states(self) -> bool:
        """Whether `hidden_state` can be used."""

    def log_odds(self, purpose: str, messages: Messages) -> tuple[float, Call]:
        """Asks a yes-or-no question, and returns the log-odds of yes."""

    def write(
        self, purpose: str, messages: Messages, max_tokens: int, *, as_json: bool = False
    ) -> tuple[Written, Call]:
        """Asks for a short text."""

    def hidden_state(self, purpose: str, text: str) -> tuple[Vector, Call]:
        """The model's state at the end of a plain text, with no chat template."""

    def close(self) -> None: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, *_: object) -> None: ...


def context_of(model: Model) -> int:
    """The tokens that a prompt and its answer may take. A `Model` says so with `context`."""
    return getattr(model, "context", None) or USUAL_CONTEXT


def tokens_in(text: str) -> int:
    """A count that is seldom too low, for any tokenizer."""
    return len(_TOKEN.findall(text))


def storable(text: str) -> str:
    """The text without NUL and lone surrogates, which neither UTF-8 nor Postgres can hold."""
    return text.replace("\0", " ").encode("utf-8", "replace").decode()
