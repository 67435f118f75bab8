"""Gets a model into Ollama: pulls a tag, or imports weights from Hugging Face."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import ollama
from filelock import FileLock
from huggingface_hub import cached_assets_path, snapshot_download
from safetensors import SafetensorError

from graders.errors import ModelNotFoundError
from graders.model import conversion, names
from graders.model.names import HUB_PREFIX
from graders.model.names import STARTER_MODEL as STARTER_MODEL
from graders.model.ollama import (
    check_version,
    installed_digest,
    installed_digests,
    is_complete,
    ollama_version,
    unreachable,
)

Progress = Callable[[str, int, int], None]
"""Called with what is happening, how much is done, and the total (0 where unknown)."""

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


def ensure_model(url: str, model: str, progress: Progress | None = None) -> str:
    """Installs what Ollama lacks of the model, and returns its digest."""
    if not is_complete(url, model):
        check_version(url, ollama_version(url) or "")
        _install(url, model, progress or (lambda what, done, total: None))
    if digest := installed_digest(url, model):
        return digest
    raise ModelNotFoundError(f"Ollama does not list {model} after installing it; see its log.")


def _install(url: str, model: str, report: Progress) -> None:
    client = ollama.Client(url, timeout=httpx.Timeout(1800.0, connect=5.0))
    try:
        if model.startswith(HUB_PREFIX):
            _import(client, url, model, report)
        elif not installed_digest(url, model):
            _follow(client.pull(model, stream=True), f"Pulling {model}", report)
    except ollama.ResponseError as error:
        cause = " ".join(str(error.error).split())
        raise ModelNotFoundError(
            f"Ollama could not install {model} ({cause}); "
            f"check the name and the network, or use --model {STARTER_MODEL}."
        ) from error
    except (ConnectionError, httpx.TransportError) as error:
        raise unreachable(url) from error
    finally:
        client._client.close()


def _import(client: ollama.Client, url: str, model: str, report: Progress) -> None:
    def create(tag: str, files: list[Path], **options: Any) -> None:
        blobs = {}
        for done, path in enumerate(files):
            report(f"Copying {model} to Ollama", done, len(files))
            blobs[path.name] = client.create_blob(path)
        report(f"Copying {model} to Ollama", len(files), len(files))
        _follow(
            client.create(tag, files=blobs, stream=True, **options), f"Importing {model}", report
        )

    report(f"Downloading {model}", 0, 0)
    folder, convertible = _download(model)
    known = _chat_format(folder)
    chat = {"template": known.template, "parameters": {"stop": [known.stop]}} if known else {}
    digest, states = installed_digests(url, model)
    if not (digest or convertible):
        files = sorted(path for path in folder.iterdir() if path.is_file())
        create(names.ollama_tag(model), files, quantize=names.QUANTIZATION, **chat)
    elif not digest:
        with _converted(model, folder, None, report) as paths:
            create(names.ollama_tag(model), paths, **chat)
    if (tag := names.state_tag(model)) and not states:
        with _converted(model, folder, names.state_layers(model), report) as paths:
            create(tag, paths)


@contextmanager
def _converted(
    model: str, folder: Path, layers: int | None, report: Progress
) -> Iterator[list[Path]]:
    # The name is fixed, so that what a killed process leaves is overwritten by the next.
    path = cached_assets_path("flipgrade") / "converting.gguf"
    projector = path.with_name("projector.gguf")
    sees = not layers and _read(folder / "config.json").get("model_type") == conversion.SEEING_TYPE
    what = f"Converting {f'{layers} layers of ' if layers else ''}{model}"
    with FileLock(path.with_suffix(".lock")):
        try:
            try:
                adapter = names.state_adapter(model) if layers else None
                conversion.write_gguf(folder, path, layers, adapter, partial(report, what))
                if sees:
                    conversion.write_projector(folder, projector)
            except (OSError, ValueError, LookupError, SafetensorError) as error:
                raise ModelNotFoundError(
                    f"Could not convert {model} ({type(error).__name__}: {error}); "
                    f"check the free space in {path.parent}, and the files in {folder}."
                ) from error
            yield [path, projector] if sees else [path]
        finally:
            path.unlink(missing_ok=True)
            projector.unlink(missing_ok=True)


def _follow(updates: Iterable[ollama.ProgressResponse], what: str, report: Progress) -> None:
    for update in updates:
        report(what, update.completed or 0, update.total or 0)


def _download(model: str) -> tuple[Path, bool]:
    """The folder, and whether `conversion` can write the model. Otherwise Ollama can."""
    config = _read(_fetch(model, ["config.json"]) / "config.json")
    convertible = False
    if config.get("model_type") in conversion.MODEL_TYPES:
        tokenizer = _read(_fetch(model, ["tokenizer.json"]) / "tokenizer.json")
        convertible = conversion.pre_tokenizer(config, tokenizer) is not None
    architecture = (config.get("architectures") or ["no architecture"])[0]
    if not (convertible or architecture in OLLAMA_IMPORTS):
        raise ModelNotFoundError(
            f"{model} cannot be imported, as its config.json names {architecture}; "
            "name an Ollama tag of it, or serve it yourself and use --model openai:NAME."
        )
    folder = _fetch(model, _FILES)
    if not any(folder.glob("*.safetensors")):
        raise ModelNotFoundError(f"{model} has no safetensors weights; name a model that has.")
    return folder, convertible


def _chat_format(folder: Path) -> names.ChatFormat | None:
    if (path := folder / "chat_template.jinja").exists():
        return names.chat_format(path.read_text(encoding="utf-8"))
    return names.chat_format(str(_read(folder / "tokenizer_config.json").get("chat_template")))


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
