import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from jaxmem import InputError, load_backbone
from jaxmem.backbone.sentence_encoder import _batches
from jaxmem.retrieval import load_encoder
from jaxmem.retrieval.retrievers import Dense
from tests.retrieval.helpers import write_json, write_tiny_bert
from tests.tiny import write_tiny_qwen

TEXTS = ["red apple", "", "green pear ? " * 9, "Blue PLUM lemon query passage : red pear"]
PROSE = [
    "When did Zoë move to São Paulo?",
    "",
    "東京 is far.\tWe met there in 2019 🙂",
    "We talked about the garden and her painting for hours. " * 60,
]


@pytest.fixture
def bert(tmp_path):
    return write_tiny_bert(tmp_path / "bert")


def reference(model, texts, pooling, max_tokens):
    """transformers' embeddings, one text at a time so that padding plays no part."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.set_num_threads(1)
    network = transformers.AutoModel.from_pretrained(model, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    vectors = []
    for text in texts:
        batch = tokenizer(text, truncation=True, max_length=max_tokens, return_tensors="pt")
        hidden = network(**batch).last_hidden_state[0].detach().numpy()
        pooled = {
            "mean": hidden.mean(0),
            "cls": hidden[0],
            "max": hidden.max(0),
            "last": hidden[-1],
        }
        vectors.append(pooled[pooling] / np.linalg.norm(pooled[pooling]))
    return np.array(vectors)


@pytest.mark.peers
@pytest.mark.parametrize(
    ("stored", "pooling"), [("mean_tokens", "mean"), ("cls_token", "cls"), ("max_tokens", "max")]
)
def test_bert_matches_transformers_with_the_checkpoints_own_settings(tmp_path, stored, pooling):
    folder = write_tiny_bert(tmp_path, stored)
    expected = reference(folder, TEXTS, pooling, 16)
    np.testing.assert_allclose(load_encoder(folder).encode(TEXTS), expected, atol=1e-5)


@pytest.mark.peers
@pytest.mark.real
@pytest.mark.parametrize(
    ("model", "max_tokens"),
    [("sentence-transformers/all-MiniLM-L6-v2", 256), ("intfloat/e5-small-v2", 512)],
)
def test_real_embeddings_match_transformers(model, max_tokens):
    expected = reference(model, PROSE, "mean", max_tokens)
    assert np.abs(load_encoder(model).encode(PROSE) - expected).max() < 1e-4


@pytest.mark.peers
@pytest.mark.parametrize("pooling", ["mean", "last"])
def test_decoder_matches_transformers(tiny_model, pooling):
    texts = ["Who", "Where does she live? " * 9]
    encoder = load_encoder(tiny_model, pooling=pooling, max_tokens=16)
    expected = reference(tiny_model, texts, pooling, 16)
    np.testing.assert_allclose(encoder.encode(texts), expected, atol=1e-5)


@pytest.mark.peers
@pytest.mark.parametrize("family", ["Qwen2", "Qwen3"])
def test_a_decoder_saved_without_its_head_embeds_the_same(family, tmp_path):
    kind = {"model_type": family.lower(), "architectures": [f"{family}ForCausalLM"]}
    folder = write_tiny_qwen(tmp_path, **kind, head_dim=16, tie_word_embeddings=False)
    texts = ["Who", "Where does she live? " * 9]
    expected = reference(folder, texts, "last", 16)
    with_head = load_encoder(folder, pooling="last", max_tokens=16).encode(texts)
    bare = pytest.importorskip("transformers").AutoModel.from_pretrained(folder)
    (folder / "model.safetensors").unlink()  # It is mapped, so it must not be written over.
    bare.save_pretrained(folder)
    assert f'"{family}Model"' in (folder / "config.json").read_text()
    without = load_encoder(folder, pooling="last", max_tokens=16).encode(texts)
    np.testing.assert_allclose([with_head, without], [expected] * 2, atol=1e-5)


def test_a_decoders_last_token_is_what_its_head_sees(tiny_model):
    backbone = load_backbone(tiny_model)
    encoder = load_encoder(tiny_model, pooling="last", max_tokens=16)
    vector, _, empty = encoder.encode(["Who was he?", "Where does she live? " * 9, ""])
    expected = np.asarray(backbone.logits([backbone.tokenizer.plain("Who was he?")]))[0, -1]
    found = np.asarray(backbone.decoder.head_weights) @ vector
    np.testing.assert_allclose(
        found / np.linalg.norm(found), expected / np.linalg.norm(expected), atol=1e-5
    )
    assert not empty.any()


def test_an_embedding_does_not_depend_on_its_batch(bert):
    encoder = load_encoder(bert)
    alone = np.concatenate([encoder.encode([text]) for text in TEXTS])
    np.testing.assert_allclose(encoder.encode(TEXTS), alone, atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(alone, axis=1), 1, atol=1e-6)
    assert len(np.unique(alone.round(3), axis=0)) == len(TEXTS)
    assert encoder.encode([]).shape == (0, 16)


def test_texts_are_cut_at_the_checkpoints_length_and_may_hold_surrogates(bert):
    long = "red " * 13
    vectors = load_encoder(bert).encode([long + "red pear", long + "red \ud83d", long + "plum"])
    np.testing.assert_allclose(vectors[0], vectors[1], atol=1e-6)
    assert np.abs(vectors[0] - vectors[2]).max() > 1e-3


def test_old_tensor_names_load(bert, tmp_path):
    def rename(name):
        return "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta")

    old = load_encoder(write_tiny_bert(tmp_path / "old", rename=rename))
    np.testing.assert_array_equal(old.encode(TEXTS), load_encoder(bert).encode(TEXTS))


@given(st.lists(st.integers(0, 100), max_size=60))
def test_batches_hold_every_text_once_in_few_shapes(lengths):
    tokens = [[number + 1] * length for number, length in enumerate(lengths)]
    found = []
    for rows, ids, mask in _batches(tokens, 256, 100):
        count, width = ids.shape
        assert width in (*range(8, 65, 8), 80, 96, 100)
        assert count == (1 if len(tokens) == 1 else 256 // width)
        found += [(row, ids[slot, mask[slot]].tolist()) for slot, row in enumerate(rows)]
    assert sorted(found) == list(enumerate(tokens))


def test_prefixes_come_from_the_checkpoint_or_from_e5s_name(bert, tmp_path):
    def prefixes(folder, **chosen):
        description = Dense(load_encoder(folder), **chosen).describe()
        return description["query_prefix"], description["document_prefix"]

    assert prefixes(bert) == ("", "")
    assert prefixes(write_tiny_bert(tmp_path / "e5-small-v2")) == ("query: ", "passage: ")
    prompts = {"prompts": {"query": "Q ", "document": "D "}}
    write_json(bert / "config_sentence_transformers.json", prompts)
    assert prefixes(bert) == ("Q ", "D ")
    assert prefixes(bert, query_prefix="") == ("", "D ")


def test_the_fingerprint_follows_settings_and_every_weight(bert):
    def fingerprint(**options):
        return load_encoder(bert, **options).describe()["fingerprint"]

    found = [fingerprint(), fingerprint(), fingerprint(pooling="cls"), fingerprint(max_tokens=8)]
    tensors = safetensors.numpy.load_file(bert / "model.safetensors")
    tensors["embeddings.LayerNorm.bias"][0] += 1e-3
    safetensors.numpy.save_file(tensors, bert / "model.safetensors")
    assert len({*found, fingerprint()}) == 4


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.json", {"model_type": "mpnet"}, "type 'mpnet'"),
        ("config.json", {"model_type": "bert", "hidden_act": "relu"}, "hidden_act='relu'"),
        ("config.json", {"model_type": "bert"}, "'hidden_size' is missing"),
        ("modules.json", [{"type": "models.Dense", "path": "2_Dense"}], "Dense module"),
        ("modules.json", [1], "must list modules"),
        ("1_Pooling/config.json", {"pooling_mode": "weightedmean"}, "'weightedmean' is not"),
        ("1_Pooling/config.json", {"pooling_mode": "mean", "include_prompt": False}, "prompt"),
        ("tokenizer.json", {}, "tokenizer.json"),
    ],
)
def test_what_is_not_implemented_is_refused(bert, file, content, message):
    write_json(bert / file, content)
    with pytest.raises(InputError, match=message):
        load_encoder(bert)


def test_impossible_options_are_refused(bert, tiny_model):
    with pytest.raises(InputError, match="from 3 to 32"):
        load_encoder(bert, max_tokens=33)
    with pytest.raises(InputError, match="did you mean 'mean'"):
        load_encoder(bert, pooling="meen")
    with pytest.raises(InputError, match="first token"):
        load_encoder(tiny_model, pooling="cls")
