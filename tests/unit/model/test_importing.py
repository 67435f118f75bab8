"""Imports a tiny model from a folder that stands in for Hugging Face."""

import json
import shutil

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from graders.errors import ModelNotFoundError
from graders.model import names, provision
from graders.model.provision import ensure_model

MODEL = "hf:lab/tiny"
CONFIG = {
    **{"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 5000},
    **{"hidden_size": 64, "intermediate_size": 40, "num_hidden_layers": 3, "rms_norm_eps": 1e-5},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512},
}
SPLITS_DIGITS = {"type": "Sequence", "pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]}
SHAPES = {"self_attn.k_proj": (32, 64), "mlp.down_proj": (64, 40), "input_layernorm": (64,)}


class Repository:
    def __init__(self, folder):
        self.source, self.snapshot, self.assets = (folder / n for n in ("hub", "copy", "assets"))
        for each in (self.source, self.snapshot, self.assets):
            each.mkdir()
        shapes = {f"model.layers.{n}.{part}": s for n in range(3) for part, s in SHAPES.items()}
        chance = np.random.default_rng(0)
        self.weights = {
            f"{name}.weight": chance.normal(size=shape).astype(ml_dtypes.bfloat16)
            for name, shape in (shapes | {"model.embed_tokens": (5000, 64)}).items()
        }
        save_file(self.weights, self.source / "model.safetensors")
        self.write("tokenizer_config.json", {"chat_template": "<|im_start|>"})
        self.describe()

    def describe(self, splitting=SPLITS_DIGITS, **config):
        model = {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]}
        added = [{"id": 3, "content": "<|im_end|>", "special": True}]
        self.write("config.json", CONFIG | config)
        tokenizer = {"model": model, "added_tokens": added, "pre_tokenizer": splitting}
        self.write("tokenizer.json", tokenizer)

    def write(self, name, content):
        (self.source / name).write_text(json.dumps(content))

    def download(self, name, allow_patterns, ignore_patterns):
        for pattern in allow_patterns:
            for path in self.source.glob(pattern):
                shutil.copy(path, self.snapshot)
        return self.snapshot


@pytest.fixture
def repository(tmp_path, monkeypatch):
    made = Repository(tmp_path)
    monkeypatch.setattr(provision, "snapshot_download", made.download)
    monkeypatch.setattr(provision, "cached_assets_path", lambda name: made.assets)
    monkeypatch.setitem(names.STATE_LAYERS, MODEL, 2)
    return made


@pytest.fixture
def imported(ollama, tmp_path):
    def read(number):
        (blob,) = ollama.created[number]["files"].values()
        (path := tmp_path / f"{number}.gguf").write_bytes(ollama.blobs[blob])
        file = gguf.GGUFReader(path)
        tensors = {each.name: gguf.dequantize(each.data, each.tensor_type) for each in file.tensors}
        return {name: field.contents() for name, field in file.fields.items()}, tensors

    return read


def test_the_weights_arrive_whole_and_cut_short_with_their_tokenizer(repository, ollama, imported):
    ensure_model(ollama.url, MODEL)
    assert [each["model"] for each in ollama.created] == [
        "hf-lab/tiny:q8_0-v2",
        "hf-lab/tiny:q8_0-v2-2-layers",
    ]
    (whole, tensors), (cut, fewer) = imported(0), imported(1)
    assert (whole["tokenizer.ggml.pre"], whole["tokenizer.ggml.merges"]) == ("smollm", ["a b"])
    assert (whole["llama.block_count"], "llama.pooling_type" in whole) == (3, False)
    assert (cut["llama.block_count"], cut["llama.pooling_type"]) == (2, gguf.PoolingType.LAST)
    assert {name[:5] for name in tensors.keys() - fewer.keys()} == {"blk.2"}
    source = {name: each.astype(np.float32) for name, each in repository.weights.items()}
    keys = source["model.layers.1.self_attn.k_proj.weight"]
    assert np.allclose(tensors["blk.1.attn_k.weight"][:4], keys[[0, 8, 1, 9]], atol=0.03)
    assert np.allclose(tensors["token_embd.weight"], source["model.embed_tokens.weight"], atol=0.03)
    assert (tensors["blk.0.ffn_down.weight"] == source["model.layers.0.mlp.down_proj.weight"]).all()


def test_the_starters_adapter_is_in_its_states_alone_and_in_their_tag(
    repository, ollama, imported, tmp_path, monkeypatch
):
    monkeypatch.setattr(names, "STARTER_MODEL", MODEL)
    chance, key = np.random.default_rng(1), "model.layers.1.self_attn.k_proj.weight"
    for number in (1, 2):
        a, b = (chance.normal(0, 0.5, shape).astype(np.float16) for shape in ((2, 64), (32, 2)))
        save_file({f"{key}.a": a, f"{key}.b": b}, path := tmp_path / f"{number}.safetensors")
        monkeypatch.setattr(names, "ADAPTER", path)
        ensure_model(ollama.url, MODEL)
        whole, cut = (imported(at)[1] for at in (0, number))
        added = cut["blk.1.attn_k.weight"] - whole["blk.1.attn_k.weight"]
        assert np.allclose(added[:4], (b @ a)[[0, 8, 1, 9]], atol=0.05)
        assert (cut["blk.0.attn_k.weight"] == whole["blk.0.attn_k.weight"]).all()


def test_granite_gets_its_scales_and_its_template(repository, ollama, imported):
    scales = {f"{part}_multiplier": 0.5 for part in ("attention", "embedding", "residual")}
    repository.describe({"type": "ByteLevel"}, model_type="granite", logits_scaling=8.0, **scales)
    repository.write("tokenizer_config.json", {"chat_template": "<|end_of_role|>"})
    ensure_model(ollama.url, MODEL)
    fields, _ = imported(0)
    assert (fields["tokenizer.ggml.pre"], fields["granite.logit_scale"]) == ("refact", 8.0)
    assert "<|start_of_role|>assistant" in ollama.created[0]["template"]


def test_an_interrupted_import_leaves_nothing_and_goes_on_where_it_stopped(repository, ollama):
    def interrupt(what, done, total):
        if "2 layers" in what:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ensure_model(ollama.url, MODEL, interrupt)
    assert (len(ollama.created), list(repository.assets.glob("*.gguf"))) == (1, [])
    ensure_model(ollama.url, MODEL)
    assert len(ollama.created) == 2


def test_a_llama_with_another_tokenizer_is_left_to_ollama(repository, ollama):
    repository.describe({"type": "Metaspace"})
    ensure_model(ollama.url, "hf:lab/other")
    (created,) = ollama.created
    assert (created["quantize"], "model.safetensors" in created["files"]) == ("q8_0", True)


def test_what_cannot_be_imported_fails_before_its_weights_are_downloaded(repository, ollama):
    repository.describe(model_type="mamba", architectures=["MambaForCausalLM"])
    with pytest.raises(ModelNotFoundError, match=r"config\.json names MambaForCausalLM; .*openai:"):
        ensure_model(ollama.url, MODEL)
    assert [path.name for path in repository.snapshot.iterdir()] == ["config.json"]


def test_smolvlm_arrives_as_a_llama_and_its_image_encoder(repository, ollama, tmp_path):
    kept = repository.weights
    weights = {name.replace("model.", "model.text_model.", 1): each for name, each in kept.items()}
    bridge = weights["model.connector.modality_projection.proj.weight"] = np.eye(64, dtype="f4")
    save_file(weights, repository.source / "model.safetensors")
    repository.describe()
    parts = {"text_config": CONFIG, "vision_config": {"image_size": 512}, "scale_factor": 4}
    repository.write("config.json", {"model_type": "idefics3", **parts})
    repository.write("preprocessor_config.json", {"image_mean": [0.5] * 3, "image_std": [0.5] * 3})
    repository.write("tokenizer_config.json", {"chat_template": "<|im_start|><end_of_utterance>"})
    ensure_model(ollama.url, "hf:lab/seeing")
    (created,), files = ollama.created, {}
    for name, blob in created["files"].items():
        (tmp_path / name).write_bytes(ollama.blobs[blob])
        file = gguf.GGUFReader(tmp_path / name)
        files[file.fields["general.architecture"].contents()] = file
    assert len(files["llama"].tensors) == len(kept)
    assert files["clip"].fields["clip.vision.image_size"].contents() == 512
    (tensor,) = files["clip"].tensors
    assert (tensor.name, tensor.data.tolist()) == ("mm.model.fc.weight", bridge.tolist())
    assert created["template"].endswith("Assistant:")
    assert not list(repository.assets.glob("*.gguf"))
