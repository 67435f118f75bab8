"""Chat templates for imported weights. Ollama cannot run the Jinja ones that come with them."""

from collections.abc import Sequence
from dataclasses import dataclass

from graders.model.protocol import Message


@dataclass(frozen=True)
class ChatFormat:
    marker: str
    """A token that tells this format from the others in a Jinja template."""
    opening: str
    """What starts a turn. ROLE stands for the speaker."""
    stop: str
    separator: str = "\n"

    @property
    def template(self) -> str:
        turn = self.opening.replace("ROLE", "{{ .Role }}") + "{{ .Content }}"
        reply = self.opening.replace("ROLE", "assistant")
        return "{{ range .Messages }}" + turn + self.stop + self.separator + "{{ end }}" + reply

    def render(self, messages: Sequence[Message]) -> str:
        """What `template` makes of the messages: all up to the first word of the answer."""
        turns = (self.opening.replace("ROLE", role) + text + self.stop for role, text in messages)
        return self.separator.join([*turns, self.opening.replace("ROLE", "assistant")])


_FORMATS = (
    ChatFormat("<|im_start|>", "<|im_start|>ROLE\n", "<|im_end|>"),
    ChatFormat("<|eot_id|>", "<|start_header_id|>ROLE<|end_header_id|>\n\n", "<|eot_id|>", ""),
    ChatFormat("<|end_of_role|>", "<|start_of_role|>ROLE<|end_of_role|>", "<|end_of_text|>"),
    ChatFormat("<|end|>", "<|ROLE|>\n", "<|end|>"),
)


def chat_format(jinja: str) -> ChatFormat | None:
    """The format that a Jinja template spells out. None leaves the choice to Ollama."""
    return next((known for known in _FORMATS if known.marker in jinja), None)
