"""The port against transformers: recorded, live on random weights, and live on real ones."""

import itertools
import json
import shutil

import jax
import numpy as np
import pytest
from flax import nnx

from jaxmem import InputError
from jaxmem.backbone import DecoderConfig, Tokenizer, hub, load_backbone
from jaxmem.backbone.decoder import Decoder
from tests.backbone.record_logits import (
    CASES,
    RECORDED,
    SAMPLE,
    padded_batch,
    peer_logits,
    peer_model,
)
from tests.tiny import CONFIG, write_tiny_qwen

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QWEN = "Qwen/Qwen2.5-0.5B-Instruct"
# With a window this short, the tiny model has waves that are kept, slowed and in between.
SCALING = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SCALING |= {"original_max_position_embeddings": 100}
TEXTS = [
    "What is the capital of France?",
    "  Room 4021 costs  12.50 €,\tisn't it?\n\nYes ",
    "naïve cafe\u0301, 東京 🙂",
]


def qwen_shape(hidden, intermediate, layers, heads):
    return {
        "vocab_size": 151936,
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
    }


def assert_close(ours, theirs):
    print(f"largest difference: {np.abs(ours - theirs).max():.1e}")
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-3, equal_nan=False)


def our_logits(backbone, ids, mask):
    return np.asarray(backbone.logits(ids, mask))[mask]


def files_or_skip(name):
    try:
        return hub.resolve(name)
    except InputError as error:
        pytest.skip(f"the real weights cannot be had: {error}")


@pytest.fixture(autouse=True)
def _full_precision():
    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs the `peers` extra")


@pytest.mark.parametrize("case", CASES)
def test_recorded_logits(case, tmp_path):
    ours = our_logits(load_backbone(write_tiny_qwen(tmp_path, **CASES[case])), *padded_batch())
    assert_close(ours[SAMPLE], np.array(json.loads(RECORDED.read_text())[case]))


@pytest.mark.parametrize(
    ("shape", "count"),
    [
        (qwen_shape(896, 4864, 24, 14), 494_032_768),
        (qwen_shape(1536, 8960, 28, 12), 1_543_714_304),
        (qwen_shape(2048, 11008, 36, 16), 3_085_938_688),
    ],
    ids=["0.5B", "1.5B", "3B"],
)
def test_parameter_counts(shape, count):
    decoder = nnx.eval_shape(lambda: Decoder(DecoderConfig.from_hugging_face(CONFIG | shape)))
    assert sum(leaf.size for leaf in jax.tree.leaves(decoder)) == count


@pytest.mark.peers
@pytest.mark.parametrize(
    "options",
    [
        *CASES.values(),
        {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "head_dim": 8},
        {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "rope_scaling": SCALING},
        {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"], "head_dim": 32},
    ],
    ids=[*CASES, "llama", "llama3", "qwen3"],
)
def test_random_weights(options, torch, tmp_path):
    folder, batch = write_tiny_qwen(tmp_path, **options), padded_batch()
    assert_close(our_logits(load_backbone(folder), *batch), peer_logits(peer_model(folder), *batch))


@pytest.mark.peers
def test_bfloat16_shards_saved_by_transformers(torch, tiny_model, tmp_path):
    peer_model(tiny_model).to(torch.bfloat16).save_pretrained(tmp_path, max_shard_size="100KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    batch = padded_batch()
    theirs = peer_logits(peer_model(tmp_path), *batch)
    assert_close(our_logits(load_backbone(tmp_path), *batch), theirs)


@pytest.mark.peers
def test_random_weights_of_the_half_billion_shape(torch, tmp_path):
    folder = write_tiny_qwen(tmp_path / "model", **qwen_shape(896, 4864, 24, 14))
    batch = padded_batch(151936, length=24)
    try:
        ours = our_logits(load_backbone(folder), *batch)
        assert_close(ours, peer_logits(peer_model(folder), *batch))
    finally:
        shutil.rmtree(folder)  # Two gigabytes, which pytest would keep.


@pytest.mark.peers
@pytest.mark.real
@pytest.mark.parametrize("name", [SMOL, QWEN])
def test_real_weights(name, torch):
    peer, backbone = peer_model(files_or_skip(name).folder), load_backbone(name)
    ids = np.array([backbone.tokenizer.encode(" ".join(TEXTS * 20))[:300]] * 2)
    mask = np.arange(300) >= np.array([[0], [260]])
    assert_close(our_logits(backbone, ids, mask), peer_logits(peer, ids, mask))

    prompts = [backbone.tokenizer.chat(text) for text in (TEXTS[0], "Explain why the sky is blue.")]
    for prompt, ours in zip(prompts, backbone.generate(prompts, 24), strict=True):
        theirs = peer.generate(
            torch.tensor([prompt]), max_new_tokens=24, do_sample=False, repetition_penalty=1.0
        )[0, len(prompt) :].tolist()
        assert ours.truncated == (theirs[-1] not in backbone.end_ids)
        assert ours.text == backbone.tokenizer.decode(theirs if ours.truncated else theirs[:-1])


@pytest.mark.peers
@pytest.mark.parametrize(
    "name", ["tiny", *(pytest.param(name, marks=pytest.mark.real) for name in (SMOL, QWEN))]
)
def test_token_ids(name, tiny_model):
    import transformers

    folder = files_or_skip(tiny_model if name == "tiny" else name).folder
    ours, automatic = Tokenizer(folder), transformers.AutoTokenizer.from_pretrained(folder)
    as_published = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    for theirs, text in itertools.product((automatic, as_published), TEXTS):
        if name == SMOL and theirs is automatic:
            # transformers 5 puts GPT-2's word splitter in place of the one in tokenizer.json. It
            # lacks SmolLM2's rule for digits, which shows where several spaces precede a digit.
            text = text.replace("  12", " 12")
        assert ours.encode(text) == theirs.encode(text, add_special_tokens=False)
        for system in (None, "Be brief."):
            turns = [{"role": "system", "content": system}] if system else []
            turns.append({"role": "user", "content": text})
            assert ours.chat(text, system) == theirs.apply_chat_template(
                turns, add_generation_prompt=True, return_dict=False
            )
