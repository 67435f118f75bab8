"""The models that the project names, and the tags under which Ollama keeps them."""

STARTER_MODEL = "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct"
DEFAULT_MODEL = "gemma3:12b"
TEST_MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"

STATE_LAYERS: dict[str, int] = {STARTER_MODEL: 16, TEST_MODEL: 20}
"""The models that give hidden states, and after how many of their layers."""

HUB_PREFIX = "hf:"
QUANTIZATION = "q8_0"


def ollama_tag(model: str) -> str:
    """The full tag of a model, as Ollama lists it."""
    if model.startswith(HUB_PREFIX):
        return f"hf-{model.removeprefix(HUB_PREFIX).lower()}:{QUANTIZATION}"
    return model if ":" in model.rpartition("/")[2] else f"{model}:latest"


def state_layers(model: str) -> int | None:
    tag = ollama_tag(model)
    return next((n for name, n in STATE_LAYERS.items() if ollama_tag(name) == tag), None)


def state_tag(model: str) -> str | None:
    """The tag of the model cut short, which gives its hidden states."""
    layers = state_layers(model)
    return f"{ollama_tag(model)}-{layers}-layers" if layers else None
