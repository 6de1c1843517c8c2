"""The read path: the backbone's forward pass with the memory's reads added to it."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxmem import ops
from jaxmem.backbone.cache import Cache
from jaxmem.backbone.decoder import Decoder
from jaxmem.backbone.generate import Generated, greedy_loop
from jaxmem.memory.associative.encoder import Past, Queries
from jaxmem.memory.associative.network import Network
from jaxmem.memory.associative.readout import Intent, Readout
from jaxmem.ops.rule import with_params


class Carry(NamedTuple):
    """What decoding hands from one token to the next."""

    cache: Cache | None
    past: Past
    last_recall: ops.Recall | None


def consult(
    readout: Readout, recall: ops.Recall, queries: Queries, before: ops.Recall | None = None
) -> tuple[Intent, ops.Recall]:
    """For the reads at T consecutive positions. Also returns the last of those."""
    if before is None:
        before = jax.tree.map(lambda x: jnp.zeros_like(x[:1]), recall)
    previous = jax.tree.map(lambda first, x: jnp.concatenate([first, x[:-1]]), before, recall)
    return readout(queries.hidden, recall, previous), jax.tree.map(lambda x: x[-1:], recall)


def first_read(decoder: Decoder, read_layers: tuple[int, ...]) -> int:
    """How many layers run before anything depends on the state."""
    return min(read_layers, default=decoder.config.num_layers)


def steer(
    decoder: Decoder,
    readout: Readout,
    read_layers: tuple[int, ...],
    intent: Intent,
    residual: Float[Array, "B T D"],
    mask: Bool[Array, "B T"],
    cache: Cache | None = None,
) -> tuple[Float[Array, "B T D"], Cache | None]:
    """Finishes the forward pass from `first_read`, and returns what goes into the head."""
    for index, (start, stop) in enumerate(zip(read_layers, (*read_layers[1:], None), strict=False)):
        residual = readout.at_layer(index, intent, residual)
        residual, cache = decoder.run(residual, mask, start=start, stop=stop, cache=cache)
    return decoder.final_norm(residual).astype(jnp.float32) + readout.at_head(intent), cache


def forward(
    decoder: Decoder,
    network: Network,
    rule: ops.Rule,
    states: Any,
    ids: Int[Array, "B T"],
    mask: Bool[Array, "B T"],
    carry: Carry | None = None,
) -> tuple[Float[Array, "B T D"], Carry]:
    """The input of the head for rows that read the stacked `states`: one each, or one for all.

    With a `carry`, and no inner reads, it is only computed for the last position or two.
    """
    cache, past, last_recall = carry or (None, None, None)
    embedded = residual = decoder.embed(ids)
    tapped, done = [], 0
    for stop in (*network.taps, first_read(decoder, network.read_layers)):
        residual, cache = decoder.run(residual, mask, start=done, stop=stop, cache=cache)
        tapped.append(residual)
        done = stop
    context = network.basis.context_codes(jnp.stack(tapped[:-1], axis=2))
    features = network.basis.features(embedded, context, mask.astype(jnp.int32))
    queries, past = jax.vmap(network.learned.encoder.queries)(features, past)
    if carry and not network.read_layers:
        queries, residual = jax.tree.map(lambda x: x[:, -2:], (queries, residual))
    readout, rule = network.learned.readout, with_params(rule, network.learned.rule_params)
    state_axis = 0 if len(jax.tree.leaves(states)[0]) > 1 else None
    if state_axis is None:
        states = jax.tree.map(lambda x: x[0], states)
    recall = jax.vmap(rule.read, (state_axis, 0))(states, queries.vectors)
    intent, last_recall = jax.vmap(functools.partial(consult, readout))(
        recall, queries, last_recall
    )
    hidden, cache = steer(decoder, readout, network.read_layers, intent, residual, mask, cache)
    return hidden, Carry(cache, past, last_recall)


@functools.partial(jax.jit, static_argnames=("rule", "max_tokens", "end_ids", "vocab_size"))
def decode(
    decoder: Decoder,
    network: Network,
    rule: ops.Rule,
    states: list[Any],
    ids: Int[Array, "B T"],
    mask: Bool[Array, "B T"],
    allowance: int,
    *,
    max_tokens: int,
    end_ids: tuple[int, ...],
    vocab_size: int,
) -> Generated:
    """Answers left-padded prompts greedily, each from its own state, or all from the only one."""
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *states)
    batch, length = ids.shape

    def advance(
        carry: Carry, ids: Int[Array, "B T"], mask: Bool[Array, "B T"]
    ) -> tuple[Carry, Float[Array, "B vocab"]]:
        hidden, carry = forward(decoder, network, rule, stacked, ids, mask, carry)
        return carry, decoder.head(hidden[:, -1])

    def step(carry: Carry, token: Int[Array, " B"]) -> tuple[Carry, Float[Array, "B vocab"]]:
        return advance(carry, token[:, None], jnp.ones((batch, 1), bool))

    past = jax.vmap(lambda: network.learned.encoder.no_past(length + max_tokens), axis_size=batch)()
    carry = Carry(decoder.init_cache(batch, length + max_tokens), past, None)
    carry, logits = advance(carry, ids, mask)
    return greedy_loop(
        step,
        carry,
        logits,
        max_tokens=max_tokens,
        end_ids=end_ids,
        vocab_size=vocab_size,
        allowance=allowance,
    )[0]
