"""Gets a model into Ollama: pulls a tag, or imports weights from Hugging Face."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpx

from graders.errors import ModelNotFoundError
from graders.model.names import (
    DEFAULT_MODEL,
    HUB_PREFIX,
    QUANTIZATION,
    STARTER_MODEL,
    TEST_MODEL,
    ollama_tag,
    state_layers,
    state_tag,
)
from graders.model.ollama import (
    check_version,
    installed_digest,
    installed_digests,
    is_complete,
    ollama_version,
    unreachable,
)

if TYPE_CHECKING:
    import ollama

    from graders.model.hub import Download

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
    # A model and the one that gives its states, and the same for a rerun.
    "OLLAMA_MAX_LOADED_MODELS": "4",
}
"""Settings for an Ollama that flipgrade starts itself."""


def ensure_model(url: str, model: str, progress: Progress | None = None) -> str:
    """Installs what Ollama lacks of the model, and returns its digest."""
    if not is_complete(url, model):
        check_version(url, ollama_version(url) or "")
        _install(url, model, progress or (lambda what, done, total: None))
    if digest := installed_digest(url, model):
        return digest
    raise ModelNotFoundError(f"Ollama does not list {model} after installing it; see its log.")


def _install(url: str, model: str, report: Progress) -> None:
    import ollama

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


def _import(client: "ollama.Client", url: str, model: str, report: Progress) -> None:
    from graders.model.hub import download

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
    weights = download(model)
    known = weights.chat_format
    chat = {"template": known.template, "parameters": {"stop": [known.stop]}} if known else {}
    digest, states = installed_digests(url, model)
    if not (digest or weights.convertible):
        create(ollama_tag(model), weights.files, quantize=QUANTIZATION, **chat)
    elif not digest:
        with _converted(model, weights, None, report) as paths:
            create(ollama_tag(model), paths, **chat)
    if (tag := state_tag(model)) and not states:
        with _converted(model, weights, state_layers(model), report) as paths:
            create(tag, paths)


@contextmanager
def _converted(
    model: str, weights: "Download", layers: int | None, report: Progress
) -> Iterator[list[Path]]:
    from filelock import FileLock
    from huggingface_hub import cached_assets_path
    from safetensors import SafetensorError

    from graders.model.conversion import write_gguf, write_projector

    # The name is fixed, so that what a killed process leaves is overwritten by the next.
    path = cached_assets_path("flipgrade") / "converting.gguf"
    folder, projector = weights.folder, path.with_name("projector.gguf")
    sees = weights.has_projector and not layers
    what = f"Converting {f'{layers} layers of ' if layers else ''}{model}"
    with FileLock(path.with_suffix(".lock")):
        try:
            try:
                write_gguf(folder, path, layers, lambda done, total: report(what, done, total))
                if sees:
                    write_projector(folder, projector)
            except (OSError, ValueError, LookupError, SafetensorError) as error:
                raise ModelNotFoundError(
                    f"Could not convert {model} ({type(error).__name__}: {error}); "
                    f"check the free space in {path.parent}, and the files in {folder}."
                ) from error
            yield [path, projector] if sees else [path]
        finally:
            path.unlink(missing_ok=True)
            projector.unlink(missing_ok=True)


def _follow(updates: Iterable["ollama.ProgressResponse"], what: str, report: Progress) -> None:
    for update in updates:
        report(what, update.completed or 0, update.total or 0)
