"""What an Ollama has: its models, and the features of its version."""

import re
from functools import cache

import httpx

from graders.errors import ModelSetupError, ModelUnavailableError
from graders.model.names import ollama_tag, state_tag

_FEATURES = {"think": (0, 9, 0), "truncate": (0, 12, 6), "logprobs": (0, 12, 11)}
_UPGRADE = "upgrade it to 0.12.11 or newer"


def installed_digests(url: str, model: str) -> tuple[str | None, str | None]:
    """Of the model, and of the one that gives its hidden states. None for what is not there."""
    try:
        listing = _http().get(f"{url.rstrip('/')}/api/tags").raise_for_status().json()
        digests = {ollama_tag(e["name"]).lower(): str(e["digest"]) for e in listing["models"] or ()}
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError) as error:
        raise unreachable(url) from error
    return digests.get(ollama_tag(model).lower()), digests.get((state_tag(model) or "").lower())


def installed_digest(url: str, model: str) -> str | None:
    """The model's digest, or None where Ollama answers but lacks it."""
    return installed_digests(url, model)[0]


def is_complete(url: str, model: str) -> bool:
    """Whether nothing is left to install."""
    digest, states = installed_digests(url, model)
    return bool(digest and (states or not state_tag(model)))


def ollama_version(url: str) -> str | None:
    """None where no Ollama answers."""
    try:
        return str(_http().get(f"{url.rstrip('/')}/api/version", timeout=2).json()["version"])
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError):
        return None


def check_version(url: str, version: str) -> str | None:
    """Raises where this Ollama would grade wrongly. Returns a warning where it would do worse."""
    numbers = tuple(map(int, re.findall(r"\d+", version)[:3]))
    # A build from source calls itself 0.0.0.
    lacking = [name for name, since in _FEATURES.items() if any(numbers) and numbers < since]
    said = f"Ollama {version} at {url} ignores {', '.join(lacking)}"
    if "truncate" in lacking:
        raise ModelSetupError(f"{said}, and so cuts long prompts without a word; {_UPGRADE}.")
    return f"{said}, so every answer counts as certain; {_UPGRADE}." if lacking else None


def unreachable(url: str) -> ModelUnavailableError:
    return ModelUnavailableError(f"Ollama does not answer at {url}; start it, or fix --ollama-url.")


@cache
def _http() -> httpx.Client:
    """Shared, because building one takes tens of milliseconds. It keeps no connection open."""
    return httpx.Client(timeout=5.0, limits=httpx.Limits(max_keepalive_connections=0))
