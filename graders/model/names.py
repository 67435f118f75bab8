"""The models that the project names, and the tags under which Ollama keeps them."""

STARTER_MODEL = "hf:HuggingFaceTB/SmolLM3-3B"
DEFAULT_MODEL = "gemma3:12b"
TEST_MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"

STATE_LAYERS: dict[str, int] = {STARTER_MODEL: 20, TEST_MODEL: 20}
"""The models that give hidden states, and after how many of their layers."""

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


def state_tag(model: str) -> str | None:
    """The tag of the model cut short, which gives its hidden states."""
    layers = state_layers(model)
    return f"{ollama_tag(model)}-{layers}-layers" if layers else None
