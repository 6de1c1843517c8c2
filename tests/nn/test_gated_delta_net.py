"""The layer against itself on other divisions of the same tokens, and against transformers'."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jaxmem.errors import InputError
from jaxmem.nn import GatedDeltaNet
from tests.ops.gated_cases import assert_close

WIDTH, LENGTH = 12, 24
SIZES = {"heads": 2, "value_heads": 4, "key_dim": 8, "value_dim": 6}
X = np.random.default_rng(0).normal(size=(2, LENGTH, WIDTH)).astype(np.float32)

call = jax.jit(GatedDeltaNet.__call__)


@functools.cache
def layer(**options):
    """With no parameter at its first value."""
    rng = np.random.default_rng(1)
    shapes = nnx.eval_shape(lambda: GatedDeltaNet(WIDTH, **SIZES, **options, rngs=nnx.Rngs(0)))
    return jax.tree.map(lambda x: jnp.asarray(0.5 * rng.normal(size=x.shape), x.dtype), shapes)


def token_by_token(layer, x, ids, mask):
    """Each row alone, passing over its padding and starting afresh with each segment."""
    y, caches = np.zeros_like(x), []
    for row in range(len(x)):
        cache, last = None, None
        for t in np.flatnonzero(mask[row]):
            cache, last = cache if ids[row, t] == last else layer.init_cache(1), ids[row, t]
            y[row, t], cache = call(layer, x[row, None, t, None], cache)
        caches.append(cache)
    return y, jax.tree.map(lambda *rows: np.concatenate(rows), *caches)


def packed(seed):
    rng = np.random.default_rng(seed)
    mask = rng.random(X.shape[:2]) < [0.3, 0.8][seed % 2]
    ids = (rng.random(X.shape[:2]) < 0.15).cumsum(axis=1) + 1
    return np.where(mask[..., None], X, np.nan), ids * mask, mask


@pytest.mark.parametrize("options", [{}, {"decay": "channel", "conv_size": 1}], ids=str)
def test_one_pass_equals_decoding(options):
    everywhere = np.ones(X.shape[:2], bool)
    expected = token_by_token(layer(**options), X, everywhere, everywhere)
    assert_close(call(layer(**options), X), expected)


@pytest.mark.parametrize("seed", range(8))
def test_padding_and_other_segments_reach_neither_state_nor_convolution(seed):
    x, ids, mask = packed(seed)
    y, cache = call(layer(), x, None, ids, mask)
    assert_close((y * mask[..., None], cache), token_by_token(layer(), x, ids, mask))


@jax.jit
def whole_and_divided(whole, divided, x, cache, ids, mask):
    def by_vmap(layer, x, cache):
        parts = [each.reshape(2, 8, -1, *each.shape[2:]) for each in (x, ids, mask)]
        each = jax.vmap(layer, (1, None, 1, 1), (1, None), axis_name="time")
        y, cache = each(parts[0], cache, *parts[1:])
        return y.reshape(x.shape), cache

    def results(run, layer):
        def loss(*arguments):
            y, cache = run(*arguments)
            found = y * mask[..., None], *cache
            return sum(jnp.sin(each).sum() for each in found), found

        return jax.tree.leaves(jax.grad(loss, (0, 1, 2), has_aux=True)(layer, x, cache))

    return results(lambda f, *given: f(*given, ids, mask), whole), results(by_vmap, divided)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_time_over_devices_changes_no_result_or_gradient(seed):
    (x, ids, mask), cache = packed(seed), call(layer(), X)[1]
    assert_close(*whole_and_divided(layer(), layer(axis_name="time"), x, cache, ids, mask), 1e-4)


def test_a_new_layer_keeps_its_inputs_scale_and_remembers():
    new = jax.jit(lambda: GatedDeltaNet(WIDTH, **SIZES, dtype=jnp.bfloat16, rngs=nnx.Rngs(0)))()
    y, cache = call(new, X.astype(jnp.bfloat16))
    assert (y.dtype, cache.state.dtype) == (jnp.bfloat16, jnp.float32)
    assert 0.2 < np.float32(y).std() < 2
    half_lives = np.log(2) / np.logaddexp(0, new.decay_bias[...])
    np.testing.assert_allclose(half_lives[::3], [8192, 64], rtol=1e-3)


def test_mistakes_are_named():
    with pytest.raises(InputError, match="a multiple of 2 heads, not 3"):
        GatedDeltaNet(WIDTH, **SIZES | {"value_heads": 3}, rngs=nnx.Rngs(0))
    with pytest.raises(InputError, match=r"expected x \[B, T > 0, 12\], got \(24, 12\)"):
        layer()(X[0])
    with pytest.raises(InputError, match=r"expected mask of shape \(2, 24\)"):
        layer()(X, mask=np.ones(LENGTH, bool))
    with pytest.raises(InputError, match=r"expected cache.tail of shape \(2, 3, 56\)"):
        layer()(X, layer().init_cache(1))


@pytest.mark.peers
def test_it_equals_the_layer_of_qwen3_5():
    import torch
    from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen

    config = qwen.Qwen3_5TextConfig(
        hidden_size=WIDTH,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=8,
        linear_value_head_dim=6,
    )
    ours, theirs = layer(), qwen.Qwen3_5GatedDeltaNet(config, 0)
    gates = np.split(ours.gates.weight[...], [24, 28])
    weights = {
        "in_proj_qkv.weight": ours.qkv.weight[...],
        **{f"in_proj_{name}.weight": x for name, x in zip("zba", gates, strict=True)},
        "conv1d.weight": ours.conv[...].T[:, None],
        "dt_bias": ours.decay_bias[...],
        "A_log": ours.decay_log_scale[...],
        "norm.weight": ours.norm[...],
        "out_proj.weight": ours.out.weight[...],
    }
    theirs.load_state_dict({name: torch.tensor(np.array(x)) for name, x in weights.items()})
    assert_close(call(ours, X)[0], theirs(torch.tensor(X)).detach().numpy())
