"""The gradient that eviction from slots passes to the gates.

Which slot goes is a hard choice, and a token that is gone is in no later state. So each read is set
beside that of a table with room for the whole stream. Where that finds a nearer key, the gradient
is as if the gate of that key's token decided between the two reads. No value changes.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxmem import ops
from jaxmem.ops.slots import FULL_GATE, SlotsState
from jaxmem.train.associative.teaching import masked_mean

_NEARER = 0.05  # In cosine. A value that was replaced is about as near as the one that replaced it.


def with_gate_gradient(
    rule: ops.Slots,
    recall: ops.Recall,
    queries: Float[Array, "Q K"],
    writes: ops.Writes,
    is_written: Bool[Array, " N"],
) -> ops.Recall:
    """`recall`, which `queries` read after those of a stream's N tokens had been written."""
    is_live = writes.gates > 0
    # Only their order counts, so one gate rises at the cost of the others.
    ranks = jnp.log(jnp.where(is_live, jnp.minimum(writes.gates, FULL_GATE), 1))
    ranks -= masked_mean(ranks, is_live)
    keys, values, queries = jax.lax.stop_gradient((writes.keys, writes.values, queries))
    held = (is_written & is_live).astype(jnp.int32)
    table = SlotsState(keys, jnp.column_stack([values, ranks]), held, held.max())
    roomy = ops.Slots(len(keys), rule.key_dim, rule.value_dim + 1, sharpness=rule.sharpness)
    found, confidence = roomy.read(table, queries)
    lost_values, lost_confidence, rank = jax.lax.stop_gradient(
        (found[:, :-1] - recall.values, confidence - recall.confidence, found[:, -1])
    )
    is_lost = lost_confidence > _NEARER
    change = jnp.where(is_lost, found[:, -1] - rank, 0)
    # Only the gates learn here. Keys and values would learn to make any near match look sure.
    fixed = jax.lax.stop_gradient(recall)
    return ops.Recall(
        fixed.values + change[:, None] * lost_values, fixed.confidence + change * lost_confidence
    )
