"""Gets a model into Ollama: pulls a tag, or imports weights from Hugging Face."""

import json
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpx

from graders.errors import ModelNotFoundError, ModelUnavailableError
from graders.model.names import (
    DEFAULT_MODEL,
    HUB_PREFIX,
    QUANTIZATION,
    STARTER_MODEL,
    TEST_MODEL,
    ollama_tag,
)
from graders.model.templates import chat_format

if TYPE_CHECKING:
    import ollama

__all__ = [
    "DEFAULT_MODEL",
    "SERVER_ENVIRONMENT",
    "STARTER_MODEL",
    "TEST_MODEL",
    "ensure_model",
    "installed_digest",
]

Progress = Callable[[str, int, int], None]
"""Called with what is happening, how much is done, and the total (0 where unknown)."""

SERVER_ENVIRONMENT: dict[str, str] = {
    # Every prompt starts with the same examples. Unloading the model would mean reading them again.
    "OLLAMA_KEEP_ALIVE": "1h",
    "OLLAMA_NUM_PARALLEL": "1",
}
"""Settings for an Ollama that flipgrade starts itself."""

_WEIGHTS = ["*.safetensors", "*.json", "tokenizer.model", "merges.txt", "chat_template.jinja"]
_NOT_WEIGHTS = ["*/*", "*_results.json", "trainer_state.json"]


def installed_digest(url: str, model: str) -> str | None:
    """The model's digest, or None where Ollama answers but lacks it."""
    tag = ollama_tag(model).lower()
    try:
        listing = _http().get(f"{url.rstrip('/')}/api/tags").raise_for_status().json()
        digests = {entry["name"].lower(): str(entry["digest"]) for entry in listing["models"] or ()}
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError) as error:
        raise unreachable(url) from error
    return digests.get(tag)


@cache
def _http() -> httpx.Client:
    """Shared, because building one takes tens of milliseconds. It keeps no connection open."""
    return httpx.Client(timeout=5.0, limits=httpx.Limits(max_keepalive_connections=0))


def unreachable(url: str) -> ModelUnavailableError:
    return ModelUnavailableError(f"Ollama does not answer at {url}; start it, or fix --ollama-url.")


def ensure_model(url: str, model: str, progress: Progress | None = None) -> str:
    """Installs the model unless Ollama has it, and returns its digest."""
    if digest := installed_digest(url, model):
        return digest

    import ollama

    report = progress or (lambda what, done, total: None)
    client = ollama.Client(url, timeout=httpx.Timeout(1800.0, connect=5.0))
    try:
        if model.startswith(HUB_PREFIX):
            _import(client, model, _download(model, report), report)
        else:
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
    if digest := installed_digest(url, model):
        return digest
    raise ModelNotFoundError(f"Ollama does not list {model} after installing it; see its log.")


def _download(model: str, report: Progress) -> list[Path]:
    from huggingface_hub import snapshot_download

    def fetch(**options: Any) -> list[Path]:
        folder = snapshot_download(
            model.removeprefix(HUB_PREFIX),
            allow_patterns=_WEIGHTS,
            ignore_patterns=_NOT_WEIGHTS,
            **options,
        )
        return sorted(path for path in Path(str(folder)).iterdir() if path.is_file())

    # The hub's client draws its own byte-by-byte progress on standard error.
    report(f"Downloading {model}", 0, 0)
    try:
        files = fetch()
    except Exception as error:  # Its errors share no base class, and change with its HTTP library.
        raise ModelNotFoundError(
            f"Could not download {model} ({type(error).__name__}); "
            "check the name, the network and the free disk space."
        ) from error
    if not any(path.suffix == ".safetensors" for path in files):
        raise ModelNotFoundError(f"{model} has no safetensors weights; name a model that has.")
    return files


def _import(client: "ollama.Client", model: str, files: list[Path], report: Progress) -> None:
    blobs = {}
    for done, path in enumerate(files):
        report(f"Copying {model} to Ollama", done, len(files))
        blobs[path.name] = client.create_blob(path)
    report(f"Copying {model} to Ollama", len(files), len(files))
    known = chat_format(_jinja_template(files))
    updates = client.create(
        ollama_tag(model),
        files=blobs,
        quantize=QUANTIZATION,
        template=known.template if known else None,
        parameters={"stop": [known.stop]} if known else None,
        stream=True,
    )
    _follow(updates, f"Importing {model}", report)


def _jinja_template(files: list[Path]) -> str:
    by_name = {path.name: path for path in files}
    if path := by_name.get("chat_template.jinja"):
        return path.read_text(encoding="utf-8")
    if path := by_name.get("tokenizer_config.json"):
        return str(json.loads(path.read_bytes()).get("chat_template", ""))
    return ""


def _follow(updates: Iterable["ollama.ProgressResponse"], what: str, report: Progress) -> None:
    for update in updates:
        report(what, update.completed or 0, update.total or 0)
