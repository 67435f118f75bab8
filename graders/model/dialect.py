"""The parts of OpenAI's chat API that one server takes, and how to find them out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from graders.model.chat import PROBE, YES_OR_NO, Request
from graders.model.protocol import Message

_SPELL_IT_OUT = 'Reply with only {"answer": "Yes"} or {"answer": "No"}.'
_LEAST_COMPLETION = 16
"""Some servers refuse a smaller max_completion_tokens."""
_TRIAL = Request(PROBE, 1)


@dataclass(frozen=True)
class Dialect:
    """By default, all that is of use."""

    length_field: str = "max_tokens"
    system_role: bool = True
    temperature: bool = True
    seed: bool = True
    template_options: bool = True
    reasoning_effort: bool = True
    top_logprobs: int = 20
    json_object: bool = True
    json_schema: bool = True

    def body(self, request: Request) -> dict[str, Any]:
        body: dict[str, Any] = {
            "messages": [{"role": role, "content": text} for role, text in self._messages(request)],
            self.length_field: request.budget,
        }
        if self.temperature:
            body["temperature"] = 0
        if self.seed:
            body["seed"] = 0
        if self.template_options:
            body["chat_template_kwargs"] = {"enable_thinking": False}
        if self.reasoning_effort and request.thinking:
            body["reasoning_effort"] = "low"
        if self.top_logprobs and request.form == "odds":
            body |= {"logprobs": True, "top_logprobs": self.top_logprobs}
        if self.json_object and request.form == "json":
            body["response_format"] = {"type": "json_object"}
        if self.json_schema and request.form == "yes_or_no":
            schema = {"name": "answer", "strict": True, "schema": YES_OR_NO}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return body

    def trial(self, request: Request) -> dict[str, Any]:
        """A body with the request's fields, and with a text and a length that cost nothing."""
        # OpenAI takes a JSON format only where the prompt names JSON.
        messages = (Message("system", "Be brief, also in JSON."), *PROBE)
        length = 1 if self.length_field == "max_tokens" else _LEAST_COMPLETION
        return self.body(replace(request, messages=messages)) | {self.length_field: length}

    def _messages(self, request: Request) -> list[Message]:
        messages = list(request.messages)
        if request.form == "yes_or_no":
            # A server may ignore the schema, or refuse it.
            role, text = messages[-1]
            messages[-1] = Message(role, f"{text}\n{_SPELL_IT_OUT}")
        if self.system_role:
            return messages
        folded: list[Message] = []
        for role, text in messages:
            if role != "assistant" and folded and folded[-1].role == "user":
                text = f"{folded.pop().content}\n\n{text}"
            folded.append(Message("assistant" if role == "assistant" else "user", text))
        return folded


def negotiate(takes: Callable[[dict[str, Any]], bool]) -> Dialect | None:
    """Adds each part in turn to the barest request. None where not even that is taken."""
    off: dict[str, Any] = dict.fromkeys(vars(Dialect()), False)
    names = ("max_tokens", "max_completion_tokens")
    bare = (replace(Dialect(**off), length_field=name) for name in names)
    found = next((each for each in bare if takes(each.trial(_TRIAL))), None)
    for part, value, request in _parts():
        if found and not getattr(found, part):
            richer = replace(found, **{part: value})
            found = richer if takes(richer.trial(request)) else found
    return found


def _parts() -> Iterator[tuple[str, Any, Request]]:
    for part in ("system_role", "temperature", "seed", "template_options"):
        yield part, True, _TRIAL
    yield "reasoning_effort", True, replace(_TRIAL, thinking=True)
    for count in (20, 10, 5, 2, 1):
        yield "top_logprobs", count, replace(_TRIAL, form="odds")
    yield "json_object", True, replace(_TRIAL, form="json")
    yield "json_schema", True, replace(_TRIAL, form="yes_or_no")
