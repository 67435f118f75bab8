"""Talking to a model: getting it, asking it, and remembering its answers."""

from typing import TYPE_CHECKING, Any

from graders.errors import ModelNotFoundError
from graders.model.names import OPENAI_PREFIX, is_openai

if TYPE_CHECKING:
    from graders.model.cache import AnswerCache
    from graders.model.chat import ChatModel


def connect(
    name: str,
    *,
    ollama_url: str | None = None,
    openai_url: str | None = None,
    api_key: str | None = None,
    fingerprints: "AnswerCache | None" = None,
    **options: Any,
) -> "ChatModel":
    """The back end for a name as `--model` takes it, with the options that both back ends take.

    Nothing is installed, and nothing sent.
    """
    from graders.model.ollama import Ollama
    from graders.model.openai import OpenAICompatible
    from graders.model.server import ollama_address

    if not is_openai(name):
        return Ollama(ollama_url or ollama_address(), name, **options)
    if not (openai_url and name.removeprefix(OPENAI_PREFIX)):
        raise ModelNotFoundError(
            f"--model {name} needs a name and a server; use --model {OPENAI_PREFIX}NAME "
            "--openai-url http://HOST:PORT/v1."
        )
    return OpenAICompatible(openai_url, name, api_key, fingerprints=fingerprints, **options)
