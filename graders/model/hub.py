"""Fetches a model from Hugging Face: first what tells if it can be imported, then its weights."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

from graders.errors import ModelNotFoundError
from graders.model.conversion import MODEL_TYPES, SEEING_TYPE, pre_tokenizer
from graders.model.names import HUB_PREFIX, ChatFormat, chat_format

_FILES = ["*.safetensors", "*.json", "tokenizer.model", "merges.txt", "chat_template.jinja"]
_NOT_FILES = ["*/*", "*_results.json", "trainer_state.json"]
_CAUSAL = "Cohere DeepseekOCR DeepseekV3 Gemma Gemma2 Gemma3 Gemma4 Glm4MoeLite GptOss Laguna Lfm2 "
_CAUSAL += "Lfm2Moe Llama Ministral3 Mixtral NemotronH Olmo3 Phi3 Qwen2 Qwen3Next"
_SEEING = (
    "Gemma3 Gemma3n Gemma4 GlmOcr Lfm2Vl Llama4 Mistral3 Mllama Qwen2_5_VL Qwen3VL Qwen3VLMoe "
)
_SEEING += "Qwen3_5 Qwen3_5Moe"
OLLAMA_IMPORTS = frozenset(
    [f"{name}ForCausalLM" for name in _CAUSAL.split()]
    + [f"{name}ForConditionalGeneration" for name in _SEEING.split()]
)
"""The chat architectures that Ollama 0.24 converts."""


@dataclass(frozen=True)
class Download:
    folder: Path
    convertible: bool
    """Whether `conversion` can write it. Otherwise Ollama can."""

    @property
    def files(self) -> list[Path]:
        return sorted(path for path in self.folder.iterdir() if path.is_file())

    @property
    def has_projector(self) -> bool:
        return _read(self.folder / "config.json").get("model_type") == SEEING_TYPE

    @property
    def chat_format(self) -> ChatFormat | None:
        if (path := self.folder / "chat_template.jinja").exists():
            return chat_format(path.read_text(encoding="utf-8"))
        return chat_format(str(_read(self.folder / "tokenizer_config.json").get("chat_template")))


def download(model: str) -> Download:
    """The hub's client draws its own progress on standard error."""
    config = _read(_fetch(model, ["config.json"]) / "config.json")
    convertible = False
    if config.get("model_type") in MODEL_TYPES:
        tokenizer = _read(_fetch(model, ["tokenizer.json"]) / "tokenizer.json")
        convertible = pre_tokenizer(config, tokenizer) is not None
    architecture = (config.get("architectures") or ["no architecture"])[0]
    if not (convertible or architecture in OLLAMA_IMPORTS):
        raise ModelNotFoundError(
            f"{model} cannot be imported, as its config.json names {architecture}; "
            "name an Ollama tag of it, or serve it yourself and use --model openai:NAME."
        )
    found = Download(_fetch(model, _FILES), convertible)
    if not any(path.suffix == ".safetensors" for path in found.files):
        raise ModelNotFoundError(f"{model} has no safetensors weights; name a model that has.")
    return found


def _fetch(model: str, patterns: list[str]) -> Path:
    name = model.removeprefix(HUB_PREFIX)
    try:
        return Path(snapshot_download(name, allow_patterns=patterns, ignore_patterns=_NOT_FILES))
    except Exception as error:  # Its errors share no base class, and change with its HTTP library.
        raise ModelNotFoundError(
            f"Could not download {model} ({type(error).__name__}); "
            "check the name, the network and the free disk space."
        ) from error


def _read(path: Path) -> dict[str, Any]:
    """Empty where the file is missing or is no JSON object."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}
