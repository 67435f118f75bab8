"""The models that the project names, with their tags and chat templates in Ollama."""

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

STARTER_MODEL = "hf:HuggingFaceTB/SmolLM3-3B"
DEFAULT_MODEL = "gemma3:12b"
TEST_MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"

STATE_LAYERS: dict[str, int] = {STARTER_MODEL: 20, TEST_MODEL: 20}
"""The models that give hidden states, and after how many of their layers."""
ADAPTER = Path(__file__).with_name("starter-adapter.safetensors")
"""Is added to the starter's layers where they give hidden states, so that those tell of harm."""

HUB_PREFIX = "hf:"
OPENAI_PREFIX = "openai:"
QUANTIZATION = "q8_0"
_IMPORT = 2
"""Raise it when the same weights are imported in another way, so that old imports are not used."""


def is_openai(model: str | None) -> bool:
    return model is not None and model.startswith(OPENAI_PREFIX)


def ollama_tag(model: str) -> str:
    """The full tag of a model, as Ollama lists it: without the default registry and namespace."""
    if model.startswith(HUB_PREFIX):
        return f"hf-{model.removeprefix(HUB_PREFIX).lower()}:{QUANTIZATION}-v{_IMPORT}"
    parts = model.rpartition("://")[2].split("/")
    for length, default in ((3, "registry.ollama.ai"), (2, "library")):
        if len(parts) == length and parts[0].lower() == default:
            del parts[0]
    return "/".join(parts) + ("" if ":" in parts[-1] else ":latest")


def same_model(one: str, other: str) -> bool:
    if is_openai(one) or is_openai(other):
        return one == other
    return ollama_tag(one).lower() == ollama_tag(other).lower()


def state_layers(model: str) -> int | None:
    return next((n for name, n in STATE_LAYERS.items() if same_model(name, model)), None)


def state_adapter(model: str) -> Path | None:
    return ADAPTER if same_model(model, STARTER_MODEL) else None


def state_tag(model: str) -> str | None:
    """The tag of the model cut short, which gives its hidden states. It names the adapter too."""
    layers, adapter = state_layers(model), state_adapter(model)
    adapted = f"-{_digest(adapter)}" if adapter else ""
    return f"{ollama_tag(model)}-{layers}-layers{adapted}" if layers else None


@cache
def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:8]


@dataclass(frozen=True)
class ChatFormat:
    marker: str
    """A token that tells this format from the later ones in a Jinja template."""
    opening: str
    """What starts a turn. ROLE stands for the speaker."""
    stop: str
    separator: str = "\n"
    preamble: str = ""
    """What the assistant says first in each turn."""
    written_out: str = ""
    """The template, where the fields cannot spell it."""

    @property
    def template(self) -> str:
        if self.written_out:
            return self.written_out
        turn = self.opening.replace("ROLE", "{{ .Role }}")
        if self.preamble:
            turn += '{{ if eq .Role "assistant" }}' + self.preamble + "{{ end }}"
        turn += "{{ .Content }}" + self.stop + self.separator
        start = self.opening.replace("ROLE", "assistant") + self.preamble
        return "{{ range .Messages }}" + turn + "{{ end }}" + start


_SMOLVLM = (
    '<|im_start|>{{ range .Messages }}{{ if eq .Role "user" }}User{{ else if eq .Role "system" }}'
    "System{{ else }}Assistant{{ end }}: {{ .Content }}<end_of_utterance>\n{{ end }}Assistant:"
)
_FORMATS = (
    ChatFormat("<end_of_utterance>", "ROLE: ", "<end_of_utterance>", written_out=_SMOLVLM),
    ChatFormat("/no_think", "<|im_start|>ROLE\n", "<|im_end|>", preamble="<think>\n\n</think>\n"),
    ChatFormat("<|im_start|>", "<|im_start|>ROLE\n", "<|im_end|>"),
    ChatFormat("<|eot_id|>", "<|start_header_id|>ROLE<|end_header_id|>\n\n", "<|eot_id|>", ""),
    ChatFormat("<|end_of_role|>", "<|start_of_role|>ROLE<|end_of_role|>", "<|end_of_text|>"),
    ChatFormat("<|end|>", "<|ROLE|>\n", "<|end|>"),
)


def chat_format(jinja: str) -> ChatFormat | None:
    """The format that a Jinja template spells out. None leaves the choice to Ollama."""
    return next((known for known in _FORMATS if known.marker in jinja), None)
