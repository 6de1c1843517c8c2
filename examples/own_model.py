"""Trains a small recurrent model with GMR, and plots its STRATA curve."""

from types import SimpleNamespace

import jax
import numpy as np
import optax
from flax import nnx

import jaxmem
from jaxmem.data import Chunk, Fact, Stream

STEPS, FACTS, OUT = 2000, 48, "runs/own-model"


class Model(nnx.Module):
    def __init__(self, rngs):
        self.embed = nnx.Embed(80, 32, rngs=rngs)
        self.layer = jaxmem.nn.GatedDeltaNet(32, heads=1, key_dim=32, value_dim=16, rngs=rngs)

    def __call__(self, cache, ids, mask=None):
        y, cache = self.layer(self.embed(ids), cache, mask=mask)
        return self.embed.attend(y), cache


def draw(rng):  # A stream. Each chunk is a fact of two tokens: a key, and its value.
    return np.stack([16 + rng.permutation(64), rng.integers(16, size=64)], axis=1)[:FACTS]


def loss(model, pairs, key):
    write = lambda state, pair: model(state, pair[None])[1]
    score = lambda state, pair: nnx.log_softmax(model(state, pair[None, :1])[0])[0, 0, pair[1]]
    born = 1 + np.arange(FACTS)
    found = jaxmem.retention_loss(write, score, empty, pairs, pairs, born=born, key=key)
    return 4 * found.loss - found.anchors.mean()  # Keep old facts, and learn new ones.


@jax.jit
def step(model, moments, *batch):
    grads = jax.grad(lambda m: jax.vmap(loss, (None, 0, 0))(m, *batch).mean())(model)
    updates, moments = adam.update(grads, moments)
    return optax.apply_updates(model, updates), moments


model, adam, rng = Model(nnx.Rngs(0)), optax.adam(3e-3), np.random.default_rng(0)
empty, moments = model.layer.init_cache(1), adam.init(model)
for keys in jax.random.split(jax.random.key(0), (STEPS, 8)):
    model, moments = step(model, moments, np.stack([draw(rng) for _ in range(8)]), keys)

text = SimpleNamespace(encode=lambda x: [*map(int, x.split())], decode=lambda ids: str(*ids))
reader = jaxmem.evaluate.RecurrentReader(model, Model.__call__, empty, text, end_ids=[])
chunks = ([Chunk(f"{k} {v}", (Fact(f"{k}", f"{v}"),)) for k, v in draw(rng)] for _ in range(8))
streams = [Stream(str(number), each) for number, each in enumerate(chunks)]
jaxmem.evaluate.run_strata(reader, streams, OUT, max_tokens=1, overwrite=True)
print(jaxmem.report.save_retention_plot([OUT], f"{OUT}/strata.png"))
