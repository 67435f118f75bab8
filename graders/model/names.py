"""The models that the project names, and the tags under which Ollama keeps them."""

STARTER_MODEL = "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct"
DEFAULT_MODEL = "gemma3:12b"
TEST_MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"

HUB_PREFIX = "hf:"
QUANTIZATION = "q8_0"


def ollama_tag(model: str) -> str:
    """The full tag of a model, as Ollama lists it."""
    if model.startswith(HUB_PREFIX):
        return f"hf-{model.removeprefix(HUB_PREFIX).lower()}:{QUANTIZATION}"
    return model if ":" in model.rpartition("/")[2] else f"{model}:latest"
