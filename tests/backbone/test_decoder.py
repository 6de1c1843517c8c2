import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmem import InputError
from jaxmem.backbone import load_backbone
from jaxmem.backbone.attention import SharedContext, attend
from jaxmem.backbone.cache import KeyValues
from jaxmem.backbone.decoder import Decoder

IDS = np.random.default_rng(0).integers(400, size=(3, 12))
MASK = np.array([[1] * 12, [0] * 5 + [1] * 7, [1] * 4 + [0] * 4 + [1] * 4], bool)

run = jax.jit(Decoder.run, static_argnames=("start", "stop"))
assert_close = functools.partial(np.testing.assert_allclose, atol=1e-4, equal_nan=False)


@pytest.fixture(scope="module")
def decoder(backbone):
    return backbone.decoder


@pytest.fixture(scope="module")
def whole(decoder):
    return np.asarray(run(decoder, decoder.embed(IDS), MASK)[0])


@pytest.mark.parametrize("segments", [[(0, 4)], [(0, 1), (1, 4), (4, 4)]])
def test_cached_steps_equal_one_pass(decoder, whole, segments):
    cache, outputs = decoder.init_cache(3, 12), []
    for span in [slice(0, 8), *(slice(i, i + 1) for i in range(8, 12))]:
        hidden = decoder.embed(IDS[:, span])
        for start, stop in segments:
            hidden, cache = run(decoder, hidden, MASK[:, span], start=start, stop=stop, cache=cache)
        outputs.append(hidden)
    assert_close(np.concatenate(outputs, axis=1)[MASK], whole[MASK])


def test_a_full_cache_gives_nan_not_a_wrong_answer(decoder):
    hidden, mask = decoder.embed(IDS[:, :8]), MASK[:, :8]
    first, cache = run(decoder, hidden, mask, cache=decoder.init_cache(3, 12))
    second, _ = run(decoder, hidden, mask, cache=cache)
    assert np.isfinite(first).all()
    assert np.isnan(second).all()


def test_padding_and_other_rows_change_nothing(decoder, whole):
    ids, mask = np.zeros_like(IDS), np.zeros_like(MASK)
    ids[0, :8], mask[0, :8] = IDS[2, MASK[2]], True
    hidden = np.asarray(run(decoder, decoder.embed(ids), mask)[0])
    assert_close(hidden[0, :8], whole[2, MASK[2]])
    assert np.isfinite(hidden).all()


def test_taps_come_in_the_order_asked(decoder, whole):
    taps = np.asarray(jax.jit(Decoder.taps, static_argnums=3)(decoder, IDS, MASK, (4, 0, 2)))
    assert_close(taps[:, :, 0], whole)
    assert_close(taps[:, :, 1], decoder.embed(IDS))
    assert_close(run(decoder, taps[:, :, 2], MASK, start=2)[0], whole)
    with pytest.raises(InputError, match="not among the model's 4"):
        decoder.taps(IDS, MASK, [5])


def test_the_gradient_equals_finite_differences(decoder):
    hidden, direction, probe = np.random.default_rng(1).normal(size=(3, 3, 12, 64))

    @jax.jit
    @jax.value_and_grad
    def loss(hidden):
        return jnp.sum(decoder.run(hidden, MASK, start=2)[0] * probe * MASK[..., None])

    gradient = np.asarray(loss(hidden)[1])
    slope = (loss(hidden + 5e-3 * direction)[0] - loss(hidden - 5e-3 * direction)[0]) / 1e-2
    assert np.vdot(gradient, direction) == pytest.approx(float(slope), rel=1e-2)
    assert not gradient[~MASK].any()


def test_bfloat16_stays_near_float32(backbone, tiny_model):
    half = load_backbone(tiny_model, "bfloat16")
    assert {leaf.dtype.name for leaf in jax.tree.leaves(half.decoder)} == {"bfloat16"}
    exact, rounded = (np.asarray(each.logits(IDS, MASK))[MASK] for each in (backbone, half))
    assert rounded.dtype == np.float32
    assert np.linalg.norm(rounded - exact) < 0.03 * np.linalg.norm(exact)
    assert half.generate([[1, 2], [3]], 4)[0].tokens == 4
    # Layers x key heads x head size x the bytes of a float32 key and of a value.
    assert (backbone.kv_bytes_per_token, half.kv_bytes_per_token) == (128 * 8, 128 * 6)


@pytest.mark.parametrize("length", [1, 40], ids=["at once", "in blocks"])
@pytest.mark.parametrize("used", [0, 512, 1100])
def test_attention_with_a_shared_row_equals_the_formula(length, used):
    random = np.random.default_rng(used)
    queries = random.normal(size=(2, 2, 3, length, 8))
    own, shared = random.normal(size=(2, 2, 2, length, 8)), random.normal(size=(2, 1, 2, 1200, 8))
    causal = np.tri(length, dtype=bool)
    context = SharedContext(KeyValues(*shared), np.arange(1200) < used, used)
    ours = jax.jit(attend)(queries, KeyValues(*own), np.stack([causal] * 2), context)

    keys, values = np.concatenate([shared[:, :, :, :used].repeat(2, axis=1), own], axis=3)
    weights = np.exp(np.einsum("bgrtk,bgsk->bgrts", queries, keys) / 8**0.5)
    weights[..., used:] *= causal
    assert_close(ours, weights / weights.sum(-1, keepdims=True) @ values[:, :, None])


@pytest.mark.parametrize(
    ("ids", "mask", "message"),
    [
        ([[1, 512]], None, "token id 512 is outside 0 to 511"),
        ([[-1]], None, "token id -1"),
        ([1, 2], None, r"shape \[batch, length\]"),
        ([[1.5]], None, "not float64"),
        ([[1], [2, 3]], None, "rows differ in length"),
        ([[1, 2]], [[1]], "the mask has shape"),
        ([[1] * 4097], None, "4097 tokens exceed the 4096 positions"),
    ],
)
def test_bad_ids_are_named(backbone, ids, mask, message):
    with pytest.raises(InputError, match=message):
        backbone.logits(ids, mask)


def test_packed_sequences_equal_separate_ones(decoder, whole):
    ids = np.concatenate([IDS[1, 5:], IDS[0, :5]])[None]
    segments = np.array([[1] * 7 + [2] * 5])
    packed, _ = run(decoder, decoder.embed(ids), segments > 0, segments=segments)
    assert_close(packed[0], np.concatenate([whole[1, 5:], whole[0, :5]]))
