"""Writes Hugging Face weights as GGUF, one tensor at a time, and an image encoder as a projector.

Ollama's own import gives SmolLM2 the wrong pre-tokenizer, lacks SmolLM3 and Granite, and cannot
cut a model short.
"""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import ml_dtypes  # noqa: F401  Teaches NumPy bfloat16.
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file

Json = Mapping[str, Any]

_LLAMA_3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_PRE_TOKENIZERS = {
    ("llama", "Digits", "ByteLevel"): "smollm",
    ("smollm3", _LLAMA_3_WORDS, "ByteLevel"): "llama-bpe",
    ("granite", "ByteLevel"): "refact",
    ("granite", "Digits", "ByteLevel"): "refact",
}
"""llama.cpp's name, by the model's type and the steps in which its tokenizer splits text."""
SEEING_TYPE = "idefics3"
"""SmolVLM's: a Llama, with an image encoder that `projector` writes to a file of its own."""
MODEL_TYPES = frozenset(key[0] for key in _PRE_TOKENIZERS) | {SEEING_TYPE}

_NOT_WRITTEN = ("rope_scaling", "attention_bias", "mlp_bias", "quantization_config")
_ROWS_AT_ONCE = 4096
_Q8, _F32 = gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.F32
_ENCODER_DEFAULTS = {
    **{"hidden_size": 1152, "intermediate_size": 3072, "layer_norm_eps": 1e-6},
    **{"num_hidden_layers": 12, "num_attention_heads": 16, "image_size": 224, "patch_size": 32},
}
"""What Transformers assumes where config.json is silent."""


class _Tensor(NamedTuple):
    name: str
    source: Any
    """A slice of a safetensors file, which reads nothing until it is indexed."""
    factors: Sequence[NDArray[np.float32]]
    """None, or two matrices whose product is added to it."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.source.get_shape())

    @property
    def kind(self) -> gguf.GGMLQuantizationType:
        in_blocks = len(self.shape) == 2 and self.shape[1] % gguf.GGML_QUANT_SIZES[_Q8][0] == 0
        return _Q8 if in_blocks else _F32


def pre_tokenizer(config: Json, tokenizer: Json) -> str | None:
    """None for a model that this module cannot write."""
    config = _of_the_text(config)
    rope = config.get("rope_parameters") or {}
    if any(map(config.get, _NOT_WRITTEN)) or rope.get("rope_type", "default") != "default":
        return None
    splitting = tokenizer.get("pre_tokenizer") or {}
    steps = splitting.get("pretokenizers", [splitting])
    names = (step.get("pattern", {}).get("Regex", step.get("type")) for step in steps)
    return _PRE_TOKENIZERS.get((config.get("model_type", ""), *names))


def _of_the_text(config: Json) -> Json:
    return config.get("text_config", {}) if config.get("model_type") == SEEING_TYPE else config


def write_gguf(
    folder: Path,
    target: Path,
    layers: int | None,
    adapter: Path | None,
    progress: Callable[[int, int], None],
) -> None:
    """With `layers`, the model ends after so many, and embeds a text as its last token's state.

    For a weight W, the `adapter` may hold `W.b` and `W.a`, whose product is added to it.
    """
    config = _of_the_text(json.loads((folder / "config.json").read_bytes()))
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    if layers and layers > config["num_hidden_layers"]:
        raise ValueError(f"it has fewer than {layers} layers")
    kept = layers or config["num_hidden_layers"]
    with closing(gguf.GGUFWriter(target, config["model_type"])) as writer, ExitStack() as files:
        _describe(writer, config, kept)
        _add_vocabulary(writer, config, tokenizer)
        if layers:
            writer.add_pooling_type(gguf.PoolingType.LAST)
        tensors = list(_tensors(folder, kept, load_file(adapter) if adapter else {}, files))
        sizes = []
        for tensor in tensors:
            shape = gguf.quant_shape_to_byte_shape(tensor.shape, tensor.kind)
            sizes.append(size := int(np.prod(shape)))
            writer.add_tensor_info(tensor.name, shape, np.dtype(np.uint8), size, tensor.kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for done, tensor in enumerate(tensors, 1):
            writer.write_tensor_data(_quantized(tensor, config))
            progress(sum(sizes[:done]), sum(sizes))


def _describe(writer: gguf.GGUFWriter, config: Json, layers: int) -> None:
    heads = config["num_attention_heads"]
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config.get("num_key_value_heads") or heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base((config.get("rope_parameters") or config).get("rope_theta", 10000.0))
    writer.add_rope_dimension_count(head_size)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    if config["model_type"] == "granite":
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])


def _add_vocabulary(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    if (splitting := pre_tokenizer(config, tokenizer)) is None:
        raise ValueError("its tokenizer is not known")
    kind = gguf.TokenType
    known = {n: (text, kind.NORMAL) for text, n in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        known[added["id"]] = (
            added["content"],
            kind.CONTROL if added["special"] else kind.USER_DEFINED,
        )
    tokens = [known.get(n, (f"[PAD{n}]", kind.UNUSED)) for n in range(config["vocab_size"])]
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitting)
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([int(each) for _, each in tokens])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    for name, add in (("bos", writer.add_bos_token_id), ("eos", writer.add_eos_token_id)):
        if (number := config.get(f"{name}_token_id")) is not None:
            add(number[0] if isinstance(number, list) else number)
    writer.add_add_bos_token(False)


def _tensors(folder: Path, layers: int, adapter: Json, files: ExitStack) -> Iterator[_Tensor]:
    """Those of later layers have no name in the map, and so are left out."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for path in sorted(folder.glob("*.safetensors")):
        weights = files.enter_context(safe_open(path, "np"))
        for key in sorted(weights.keys()):
            usual = key.replace("model.text_model.", "model.")
            if key.endswith(".weight") and (name := names.get_name(usual, (".weight",))):
                own = (adapter[f"{key}.{side}"] for side in "ba" if f"{key}.a" in adapter)
                yield _Tensor(name, weights.get_slice(key), [m.astype(np.float32) for m in own])


def _quantized(tensor: _Tensor, config: Json) -> NDArray[np.uint8]:
    queries = config["num_attention_heads"]
    rotated = {"attn_q": queries, "attn_k": config.get("num_key_value_heads") or queries}
    heads, rows = rotated.get(tensor.name.split(".")[-2]), tensor.shape[0]
    result = np.empty(gguf.quant_shape_to_byte_shape(tensor.shape, tensor.kind), np.uint8)
    step = rows if heads or len(tensor.shape) == 1 else _ROWS_AT_ONCE
    for start in range(0, rows, step):
        part = tensor.source[start : min(start + step, rows)].astype(np.float32)
        if tensor.factors:
            part += tensor.factors[0][start : start + step] @ tensor.factors[1]
        if heads:
            # Hugging Face rotates the two halves of a head, and llama.cpp adjacent pairs.
            part = part.reshape(heads, 2, -1, part.shape[1]).swapaxes(1, 2).reshape(part.shape)
        place = slice(start, start + step) if part.ndim == 2 else slice(None)
        result[place] = gguf.quantize(part, tensor.kind).view(np.uint8)
    return result


def write_projector(folder: Path, target: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    pixels = json.loads((folder / "preprocessor_config.json").read_bytes())
    encoder = _ENCODER_DEFAULTS | config["vision_config"]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, encoder["num_hidden_layers"])
    with closing(gguf.GGUFWriter(target, "clip", use_temp_file=True)) as writer:
        writer.add_type(gguf.GGUFType.MMPROJ)
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
        writer.add_clip_has_vision_encoder(True)
        writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
        writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
        writer.add_vision_projector_scale_factor(config.get("scale_factor", 2))
        writer.add_vision_image_size(encoder["image_size"])
        # The model's own setting would enlarge each image to 16 tiles.
        writer.add_vision_preproc_image_size(encoder["image_size"])
        writer.add_vision_patch_size(encoder["patch_size"])
        writer.add_vision_embedding_length(encoder["hidden_size"])
        writer.add_vision_feed_forward_length(encoder["intermediate_size"])
        writer.add_vision_block_count(encoder["num_hidden_layers"])
        writer.add_vision_head_count(encoder["num_attention_heads"])
        writer.add_vision_attention_layernorm_eps(encoder["layer_norm_eps"])
        writer.add_vision_use_gelu(True)
        writer.add_vision_image_mean(pixels["image_mean"])
        writer.add_vision_image_std(pixels["image_std"])
        for path in sorted(folder.glob("*.safetensors")):
            with safe_open(path, "np") as weights:
                for key in sorted(weights.keys()):
                    if name := names.get_name(key, (".weight", ".bias")):
                        tensor = weights.get_tensor(key)
                        is_matrix = tensor.ndim == 2 and "position" not in name
                        kind = np.float16 if is_matrix else np.float32
                        writer.add_tensor(name, tensor.astype(kind))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
