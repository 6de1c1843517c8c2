"""Qwen3.5: every way to run it against one plain pass, and that pass against transformers."""

import functools
import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from jaxmem import InputError
from jaxmem.backbone import DecoderConfig, load_backbone
from jaxmem.backbone.checkpoint import tensor_shapes, text_name
from jaxmem.backbone.decoder import Decoder, view_at
from jaxmem.backbone.shapes import SHAPES, parameter_count
from jaxmem.backbone.window import empty_window, slide
from tests.backbone.record_logits import padded_batch, peer_logits, peer_model
from tests.tiny import CONFIG, HYBRID, write_tiny_qwen

LENGTH = 320
IDS = np.random.default_rng(0).integers(400, size=LENGTH).tolist()
# The published 0.8B config, less its vision model and its list of layers.
PUBLISHED = {
    "attention_bias": False,
    "attn_output_gate": True,
    "full_attention_interval": 4,
    "head_dim": 256,
    "hidden_act": "silu",
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "linear_value_head_dim": 128,
    "max_position_embeddings": 262144,
    "mlp_only_layers": [],
    "model_type": "qwen3_5_text",
    "mtp_num_hidden_layers": 1,
    "num_attention_heads": 8,
    "num_hidden_layers": 24,
    "num_key_value_heads": 2,
    "rms_norm_eps": 1e-06,
    "tie_word_embeddings": True,
    "vocab_size": 248320,
    "rope_parameters": {
        "mrope_interleaved": True,
        "mrope_section": [11, 11, 10],
        "rope_type": "default",
        "rope_theta": 10000000,
        "partial_rotary_factor": 0.25,
    },
}
LARGEST = {"hidden_size": 2560, "intermediate_size": 9216, "num_hidden_layers": 32}
LARGEST |= {"num_attention_heads": 16, "num_key_value_heads": 4, "linear_num_value_heads": 32}
SIZES = {
    "0.8B": ({}, 752_393_024),
    "2B": ({"hidden_size": 2048, "intermediate_size": 6144}, 1_881_825_088),
    "4B": (LARGEST, 4_205_751_296),
}

assert_close = functools.partial(np.testing.assert_allclose, rtol=0, atol=2e-4, equal_nan=False)


def multimodal(text):
    outer = {"architectures": ["Qwen3_5ForConditionalGeneration"], "model_type": "qwen3_5"}
    return outer | {"text_config": text, "tie_word_embeddings": True}


@pytest.fixture(scope="module")
def hybrid(tiny_hybrid):
    return load_backbone(tiny_hybrid)


def one_pass(backbone, ids):
    """Padded at the end, with no mask: one compiled shape serves, and no padding is involved."""
    return np.asarray(backbone.logits([ids + [0] * (LENGTH - len(ids))]))[0, : len(ids)]


def greedy(backbone, ids, count):
    for _ in range(count):
        ids = [*ids, int(one_pass(backbone, ids)[-1, : backbone.tokenizer.size].argmax())]
    return backbone.tokenizer.decode(ids[-count:])


def test_padding_anywhere_changes_nothing(hybrid):
    mask = np.random.default_rng(1).random(LENGTH) < 0.7
    padded = np.asarray(hybrid.logits([IDS], mask[None]))[0]
    assert_close(padded[mask], one_pass(hybrid, np.array(IDS)[mask].tolist()))


def test_packed_sequences_equal_separate_ones(hybrid):
    @jax.jit
    def packed(decoder, ids, segments):
        hidden = decoder.taps(ids, segments > 0, [4], segments)[0, :, 0]
        return decoder.head(decoder.final_norm(hidden))

    segments = np.repeat([1, 2, 0, 3], [9, 2, 3, 10])
    found = packed(hybrid.decoder, np.array([IDS[:24]]), segments[None])
    for number in (1, 2, 3):
        alone = one_pass(hybrid, np.array(IDS[:24])[segments == number].tolist())
        assert_close(found[segments == number], alone)


def test_rows_follow_a_prefix_that_never_changes(hybrid):
    first = hybrid.prefill(IDS[:30])
    longer, prompts = hybrid.prefill(IDS[30:32], first), [IDS[100:101], IDS[200:209]]
    for prefix in (longer, first):
        found = hybrid.generate(prompts, 5, prefix=prefix)
        expected = [greedy(hybrid, IDS[: prefix.length] + each, 5) for each in prompts]
        assert [each.text for each in found] == expected


def test_a_window_sees_the_same_tokens_however_they_are_divided(hybrid):
    @functools.partial(jax.jit, static_argnums=2)
    def at_once(decoder, ids, window):
        hidden, _ = decoder.run(decoder.embed(ids), ids >= 0, window=window)
        return decoder.head(decoder.final_norm(hidden))[0]

    expected, whole = at_once(hybrid.decoder, np.array([IDS[:90]]), 12), one_pass(hybrid, IDS[:90])
    assert_close(expected[:13], whole[:13])
    assert np.abs(expected[13] - whole[13]).max() > 1e-2
    window, done, step = empty_window(hybrid.decoder, 12), 0, jax.jit(slide)
    for count in (3, 1, 16, 7, 16, 2, 16, 13, 16):
        mask, done = np.arange(16)[None] >= 16 - count, done + count
        ids = np.array([([0] * 16 + IDS[:done])[-16:]])
        logits, window = step(hybrid.decoder, window, ids, mask)
        assert_close(logits[0, 0], expected[done - 1])


def test_a_mask_that_a_recurrent_layer_cannot_follow_is_refused(hybrid):
    def masked(decoder):
        view = view_at(decoder.config, np.arange(3)[None], np.eye(3, dtype=bool)[None])
        return decoder.run_in(view, np.ones((1, 3, 64), np.float32))

    with pytest.raises(InputError, match="a recurrent layer cannot choose among earlier tokens"):
        jax.eval_shape(masked, hybrid.decoder)


def test_the_cache_is_counted_with_its_recurrent_states(hybrid):
    # Two layers of each kind, in float32: a state and three inputs, or two heads' keys and values.
    fixed, each = 2 * 4 * (4 * 16 * 8 + 3 * 96), 2 * 4 * 2 * 2 * 32
    assert (hybrid.cache_bytes(10), hybrid.kv_bytes_per_token) == (fixed + 10 * each, each)
    assert hybrid.tokens_within(fixed + 11 * each - 1) == 10
    with pytest.raises(InputError, match="hold no window"):
        hybrid.tokens_within(fixed)


def test_the_text_model_of_a_multimodal_checkpoint_is_the_same_model(hybrid, tmp_path):
    folder = write_tiny_qwen(tmp_path, **HYBRID)
    stored = load_file(folder / "model.safetensors")
    tensors = {f"model.language_{name}": x for name, x in stored.items()}
    tensors |= dict.fromkeys(("model.visual.pos_embed.weight", "mtp.fc.weight"), np.ones(1))
    save_file(tensors, folder / "model.safetensors")
    config = multimodal(json.loads((folder / "config.json").read_text()))
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").unlink()
    inner = load_backbone(folder)
    jax.tree.map(np.testing.assert_array_equal, inner.decoder, hybrid.decoder)
    assert (inner.full_digest, inner.end_ids) == (hybrid.full_digest, hybrid.end_ids[:1])


@pytest.mark.parametrize("size", SIZES)
def test_published_configs_give_the_published_counts(size):
    config = DecoderConfig.from_hugging_face(multimodal(PUBLISHED | SIZES[size][0]))
    assert (config, parameter_count(config)) == (SHAPES[f"Qwen/Qwen3.5-{size}"], SIZES[size][1])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            multimodal(PUBLISHED) | {"model_type": "qwen3_5_moe"},
            "'qwen3_5_moe' is a mixture of exp",
        ),
        (multimodal(PUBLISHED | {"num_experts": 256}), "mixture of experts"),
        (multimodal(PUBLISHED) | {"quantization_config": {}}, "quantization_config"),
        (multimodal([]), "text_config must be an object"),
        (PUBLISHED | {"attn_output_gate": False}, "attn_output_gate=False"),
        (PUBLISHED | {"layer_types": ["linear_attention"]}, "lists 1 layers, not 24"),
        (PUBLISHED | {"linear_num_value_heads": 24}, "multiple of linear_num_key_heads"),
        (CONFIG | {"layer_types": HYBRID["layer_types"]}, "layer_types other than"),
        (CONFIG | {"partial_rotary_factor": 0.25}, "partial_rotary_factor=0.25"),
    ],
)
def test_what_is_not_implemented_is_named(config, message):
    with pytest.raises(InputError, match=message):
        DecoderConfig.from_hugging_face(config)


@given(
    st.sampled_from([*PUBLISHED, "layer_types", "partial_rotary_factor", "text_config"]),
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.lists(st.integers()),
)
def test_any_value_gives_a_sound_config_or_an_input_error(name, value):
    try:
        config = DecoderConfig.from_hugging_face(CONFIG | HYBRID | {name: value})
    except InputError:
        return
    assert min(min(shape) for shape in tensor_shapes(config).values()) > 0


@pytest.mark.slow
def test_streaming_and_a_long_prefix(hybrid):
    expected = greedy(hybrid, IDS[:300], 4)
    assert hybrid.generate([IDS[290:300]], 4, prefix=hybrid.prefill(IDS[:290]))[0].text == expected
    assert "".join(hybrid.stream(IDS[:300], 4)) == expected.rstrip("\ufffd")


@pytest.mark.slow
def test_bfloat16_stays_near_float32(hybrid, tiny_hybrid):
    half = load_backbone(tiny_hybrid, "bfloat16")
    exact, rounded = one_pass(hybrid, IDS), one_pass(half, IDS)
    assert np.linalg.norm(rounded - exact) < 0.05 * np.linalg.norm(exact)
    assert half.decoder.layers[0].recurrent.decay_log_scale.dtype == np.float32


ON_A_MESH = """
import sys
from jaxmem import load_backbone
backbone = load_backbone(sys.argv[1], devices=2, shard_weights=True)
for name in ("qkv", "gates", "out"):
    weight = getattr(backbone.decoder.layers[0].recurrent, name).weight[...]
    assert not weight.sharding.is_fully_replicated
print(ascii([each.text for each in backbone.generate([[1, 2], [3]], 4)]))
"""


@pytest.mark.slow
def test_a_mesh_changes_no_answer(hybrid, tiny_hybrid):
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    printed = subprocess.check_output([sys.executable, "-c", ON_A_MESH, tiny_hybrid], env=env)
    assert printed.decode().strip() == ascii([greedy(hybrid, each, 4) for each in ([1, 2], [3])])


@pytest.mark.peers
def test_one_pass_and_decoding_equal_transformers(hybrid):
    pytest.importorskip("torch")
    ids, mask = padded_batch()
    theirs = peer_logits(peer_model(hybrid.folder), ids, mask)
    assert_close(np.asarray(hybrid.logits(ids, mask))[mask], theirs)

    decoder, run, found = hybrid.decoder, jax.jit(Decoder.run), []
    cache = decoder.init_cache(*ids.shape)
    for span in [np.s_[:, :140], *(np.s_[:, i : i + 1] for i in range(140, 300))]:
        hidden, cache = run(decoder, decoder.embed(ids[span]), mask[span], cache=cache)
        found.append(np.asarray(hidden))
    assert_close(decoder.head(decoder.final_norm(np.concatenate(found, axis=1)))[mask], theirs)


@pytest.mark.peers
@pytest.mark.parametrize("size", SIZES)
def test_tensors_are_those_of_transformers_multimodal_model(size):
    torch = pytest.importorskip("torch")
    import transformers

    text, vision = PUBLISHED | SIZES[size][0], {"depth": 1}
    config = transformers.Qwen3_5Config(text_config=text, vision_config=vision)
    with torch.device("meta"):
        stored = transformers.Qwen3_5ForConditionalGeneration(config).state_dict()
    shapes = {text_name(name): tuple(x.shape) for name, x in stored.items()}
    del shapes[None], shapes["lm_head.weight"]
    assert shapes == tensor_shapes(SHAPES[f"Qwen/Qwen3.5-{size}"])
