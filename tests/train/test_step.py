"""The training path against the path that answers questions."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jaxmem import Memory
from jaxmem.memory import AssociativeMemory
from jaxmem.memory.associative import reading, writing
from jaxmem.memory.associative.network import Learned, Network
from jaxmem.train.associative.examples.mixture import Mixture
from jaxmem.train.associative.features import Frozen, loader
from jaxmem.train.associative.objective import AssociativeObjective
from jaxmem.train.inputs.feeding import stacked
from jaxmem.train.inputs.sources import Sources
from tests.tiny_training import tiny_config


def random_network(memory, config):
    """No weight is zero, so that every path carries a signal."""
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(
        lambda: Learned(config, memory.backbone.config.hidden_size, nnx.Rngs(0))
    )
    learned = jax.tree.map(lambda x: jnp.asarray(rng.normal(0, 0.3, x.shape), x.dtype), shapes)
    return Network(config, memory.network.basis, learned)


@pytest.mark.slow
def test_a_long_stream_that_is_recomputed_trains_as_one_that_is_kept(
    tiny_model, tiny_memory, tmp_path, monkeypatch
):
    long = ("train.chunks=120", "train.rows=70", "train.questions=4", "loss.retained_facts=4")
    config = tiny_config(tiny_model, *long, "memory.rule=delta", "loss.teaching=0", "loss.margin=0")
    untrained, objective = Memory.load(tiny_memory), AssociativeObjective.of("train", config)
    backbone, network = untrained.backbone, random_network(untrained, config.memory)
    example = next(iter(Mixture.of("train", config, backbone, Sources.open(config))))
    assert len(example.facts.born) == 4 and example.facts.last.max() > 64
    frozen, keys = Frozen.of(backbone.decoder, network), objective.keys(jax.random.key(0), 0)
    batch = stacked([loader(backbone, frozen, tmp_path)(example)])

    def gradients():
        loss = jax.grad(lambda *given: objective.totals(*given, keys)["loss"])
        return jax.tree.leaves(jax.jit(loss)(network.learned, frozen, batch))

    recomputed = gradients()
    monkeypatch.setattr("jaxmem.train.history.STRETCH", 1000)
    monkeypatch.setattr("jaxmem.train.associative.history._ROWS", 1000)
    for ours, kept in zip(recomputed, gradients(), strict=True):
        np.testing.assert_allclose(ours, kept, atol=1e-3 * np.abs(kept).max(initial=1e-3))


@pytest.mark.parametrize(("rule", "read_layers"), [("ridge", ""), ("slots", "2,3")])
def test_training_scores_what_a_user_would_get(
    tiny_model, tiny_memory, tmp_path, rule, read_layers
):
    config = tiny_config(
        tiny_model,
        *(f"memory.rule={rule}", f"memory.read_layers={read_layers}", "memory.state_bytes=100000"),
        *("train.dropout=0", "train.streams=1", "loss.margin=0"),
        "loss.retained_facts=32",  # Under random weights a fact falls or rises by chance.
        *("loss.lm=0", "loss.absorption=0", "loss.teaching=0"),
    )
    untrained = Memory.load(tiny_memory)
    backbone, decoder = untrained.backbone, untrained.backbone.decoder
    network, objective = (
        random_network(untrained, config.memory),
        AssociativeObjective.of("train", config),
    )
    example = next(iter(Mixture.of("train", config, backbone, Sources.open(config))))
    frozen, keys = Frozen.of(decoder, network), objective.keys(jax.random.key(0), 0)

    def loss(learned, frozen, batch):
        totals = objective.totals(learned, frozen, batch, keys)
        return totals["loss"], totals

    batch = stacked([loader(backbone, frozen, tmp_path)(example)])
    gradients, metrics = jax.jit(jax.grad(loss, has_aux=True))(network.learned, frozen, batch)

    # Retention alone is in the loss, and it reaches layers that only writes use.
    assert metrics["loss"] == metrics["retention"] > 0
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(gradients))
    assert np.abs(gradients.encoder.write_pools.query.kernel[...]).max() > 0

    states = [objective.rule.init()]
    for places in example.places[example.places[:, 0] >= 0]:
        chunk = example.chunks.ids.ravel()[places[places >= 0]].tolist()
        states.append(writing.write(decoder, network, objective.rule, states[-1], [chunk], 128))
    facts = jax.tree.map(lambda x: x[example.facts.targets[:, -1] >= 0], example.facts)
    ids = np.full((len(facts.born), 128), -1)
    for row, last in zip(ids, facts.places[:, -1], strict=True):
        tokens, segments = (rows[last // 128] for rows in example.prompts)
        sequence = tokens[segments == segments[last % 128]]
        row[-len(sequence) :] = sequence
    at_birth = jax.tree.map(lambda *x: jnp.stack(x), *(states[born] for born in facts.born))
    hidden, _ = jax.jit(reading.forward, static_argnums=2)(
        decoder, network, objective.rule, at_birth, ids.clip(min=0), ids >= 0
    )
    log_probs = jax.nn.log_softmax(decoder.head(hidden[:, -facts.targets.shape[1] :]))
    chosen = np.take_along_axis(np.asarray(log_probs), facts.targets[..., None], -1)[..., 0]
    scores = np.mean(chosen, axis=1, where=facts.targets >= 0)
    assert metrics["absorption"] == pytest.approx(
        -scores.mean(), rel=0.01
    )  # The cache is bfloat16.


@pytest.mark.parametrize(("read_layers", "keys"), [((), "sum"), ((), "mixed"), ((2, 3), "product")])
def test_cached_decoding_equals_uncached(tiny_memory, read_layers, keys):
    untrained = Memory.load(tiny_memory)
    config = dataclasses.replace(untrained.config, read_layers=read_layers, keys=keys)
    memory = AssociativeMemory(config, untrained.backbone, random_network(untrained, config))
    decoder, network, rule = memory.backbone.decoder, memory.network, memory.rule
    states = [memory.write(memory.empty(), text) for text in ("Ada lives in Oslo.", "Bo is 4.")]
    ids = np.random.default_rng(0).integers(300, size=(2, 9))
    mask = np.arange(9) >= np.array([[0], [3]])
    options = {"max_tokens": 6, "end_ids": (511,), "vocab_size": 300}
    tokens = reading.decode(decoder, network, rule, states, ids, mask, 6, **options).tokens

    whole = np.hstack([ids, tokens]), np.hstack([mask, np.ones((2, 6), bool)])
    hidden, _ = jax.jit(reading.forward, static_argnums=2)(
        decoder, network, rule, stacked(states), *whole
    )
    np.testing.assert_array_equal(decoder.head(hidden[:, 8:-1])[..., :300].argmax(-1), tokens)
