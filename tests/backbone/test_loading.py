import dataclasses
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from jaxmem import InputError
from jaxmem.backbone import Completion, DecoderConfig, Tokenizer, load_backbone
from jaxmem.backbone.checkpoint import full_digest
from jaxmem.backbone.hub import Tensors
from tests.tiny import CONFIG, write_tiny_qwen

NORM = "model.norm.weight"


def assert_same_weights(one, other):
    jax.tree.map(np.testing.assert_array_equal, one.decoder, other.decoder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gpt2"}, "unsupported architecture 'gpt2'; jaxmem runs Qwen2ForCausalLM"),
        ({"architectures": ["Qwen2ForSequenceClassification"]}, "unsupported.*Classification"),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, "rope_type='yarn' is not implemented"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "factor is missing"),
        ({"rope_theta": None}, "rope_theta is missing"),
        ({"use_sliding_window": True}, "use_sliding_window=True"),
        ({"layer_types": ["sliding_attention"] * 4}, "layer_types"),
        ({"hidden_act": "gelu"}, "hidden_act='gelu'"),
        ({"mlp_bias": True}, "mlp_bias"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"hidden_size": -64}, "hidden_size must be a positive int, not -64"),
        ({"num_key_value_heads": 3}, "multiple of num_key_value_heads"),
        ({"tie_word_embeddings": "false"}, "tie_word_embeddings must be true or false"),
        ({"tie_word_embeddings": False}, "lacks the tensor lm_head.weight"),
        ({"num_hidden_layers": 3}, "no use for the tensor model.layers.3.* and 11 more"),
        ({"vocab_size": 500}, r"shape \(512, 64\); its config implies \(500, 64\)"),
        ({"eos_token_id": "</s>"}, "eos_token_id must be token ids"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused(folder, change, message):
    (folder / "config.json").write_text(json.dumps(CONFIG | change))
    with pytest.raises(InputError, match=message):
        load_backbone(folder)


def test_both_config_layouts_agree_and_idle_options_pass():
    old = CONFIG | {"sliding_window": 32768, "use_mrope": False, "rope_scaling": None}
    new = {name: value for name, value in CONFIG.items() if name != "rope_theta"} | {
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
        "layer_types": ["full_attention"] * 4,
    }
    assert DecoderConfig.from_hugging_face(old) == DecoderConfig.from_hugging_face(new)


@given(
    st.sampled_from([*CONFIG, "rope_scaling", "layer_types", "head_dim"]),
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.lists(st.integers()),
)
def test_any_value_gives_a_sound_config_or_an_input_error(name, value):
    try:
        config = DecoderConfig.from_hugging_face(CONFIG | {name: value})
    except InputError:
        return
    assert min(config.head_dim, config.num_layers, config.rope_theta, config.norm_eps) > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({NORM: None}, f"lacks the tensor {NORM}"),
        ({"extra": np.ones(1)}, "no use for the tensor extra"),
        ({"lm_head.weight": np.ones((512, 64))}, "no use for the tensor lm_head.weight"),
        ({NORM: np.ones(64, np.int8)}, "is int8"),
    ],
)
def test_every_tensor_is_accounted_for(folder, change, message):
    tensors = load_file(folder / "model.safetensors") | change
    save_file({k: v for k, v in tensors.items() if v is not None}, folder / "model.safetensors")
    with pytest.raises(InputError, match=message):
        load_backbone(folder)


def test_shards_a_second_copy_of_a_tied_table_and_stored_frequencies(folder, backbone):
    tensors = load_file(folder / "model.safetensors")
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"]
    tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = tensors["model.norm.weight"][:4]
    (folder / "model.safetensors").unlink()
    shards = {name: f"part-{i % 2}.safetensors" for i, name in enumerate(tensors)}
    for shard in set(shards.values()):
        save_file({k: v for k, v in tensors.items() if shards[k] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    assert_same_weights(load_backbone(folder), backbone)
    (folder / "part-1.safetensors").unlink()
    with pytest.raises(InputError, match=r"has no part-1\.safetensors"):
        load_backbone(folder)


def test_damaged_files_are_named(folder):
    weights = folder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"model\.safetensors is damaged or incomplete"):
        load_backbone(folder)
    (folder / "config.json").write_text("[]")
    with pytest.raises(InputError, match="must hold a JSON object"):
        load_backbone(folder)


def test_logits_need_no_tokenizer(folder):
    (folder / "tokenizer.json").unlink()
    bare = load_backbone(folder)
    assert bare.logits([[1, 2]]).shape == (1, 2, 512)
    with pytest.raises(InputError, match=r"has no tokenizer\.json"):
        bare.generate([[1]], 1)


def test_more_tokens_than_embeddings_is_an_error(tmp_path):
    with pytest.raises(InputError, match="only 300 embeddings"):
        load_backbone(write_tiny_qwen(tmp_path, vocab_size=300)).generate([[1]], 1)


def test_a_folder_is_known_by_its_content(folder, backbone, monkeypatch):
    monkeypatch.chdir(folder.parent)
    copy = load_backbone(folder.name)
    assert (Path(copy.name), copy.revision) == (folder.resolve(), backbone.revision)
    assert load_backbone(write_tiny_qwen(folder, seed=1)).revision != backbone.revision


def test_an_unknown_dtype(tiny_model):
    with pytest.raises(InputError, match="did you mean 'bfloat16'"):
        load_backbone(tiny_model, "bfloat")


def test_the_full_digest_sees_one_weight_of_any_tensor_and_the_settings(backbone, folder):
    path, config = folder / "model.safetensors", backbone.config
    tensors = load_file(path)
    digests = [full_digest(dataclasses.replace(config, rope_theta=7.0), Tensors(folder))]
    for tensor in tensors.values():
        tensor.flat[-1] += 1
        save_file(tensors, path)
        digests.append(full_digest(config, Tensors(folder)))
    assert len({backbone.full_digest, *digests}) == len(tensors) + 2


def test_the_full_digest_is_that_of_any_copy_and_is_worked_out_once(backbone, folder, monkeypatch):
    path = folder / "model.safetensors"
    save_file({name: x.astype(jax.numpy.bfloat16) for name, x in load_file(path).items()}, path)
    assert full_digest(backbone.config, Tensors(folder)) == backbone.full_digest
    monkeypatch.setattr(Tensors, "__getitem__", None)
    assert full_digest(backbone.config, Tensors(folder)) == backbone.full_digest


def test_an_end_token_that_only_the_tokenizer_names_ends_a_reply(tmp_path):
    folder = write_tiny_qwen(tmp_path, eos_token_id=511)
    (folder / "generation_config.json").unlink()
    end, tensors = Tokenizer(folder).end_ids[0], load_file(folder / "model.safetensors")
    tensors["model.embed_tokens.weight"][end] *= 100  # With a tied head, it then follows itself.
    save_file(tensors, folder / "model.safetensors")
    backbone = load_backbone(folder)
    assert backbone.end_ids == (511,)
    assert backbone.generate([[end]], 4) == [Completion("", 0, truncated=False)]
    assert "".join(backbone.stream([end], 4)) == ""
