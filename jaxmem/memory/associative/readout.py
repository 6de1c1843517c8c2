"""Turns what a query recalled into a vector for the backbone's residual stream."""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxmem import ops
from jaxmem.memory.associative.basis import unit_length
from jaxmem.memory.associative.config import MARKS, AssociativeConfig


class Move(enum.IntEnum):
    """What the memory does to the next token."""

    SILENT = 0  # Leaves it to the backbone.
    COPY = 1  # Says the token that it recalled.
    END = 2  # Ends the answer.
    UNKNOWN = 3  # Admits that nothing matched.
    HOP = 4  # Marks what it has said as a stepping stone, and looks that up.


class Intent(NamedTuple):
    moves: Float[Array, "*B T 5"]
    """Log-probabilities of each `Move`."""
    code: Float[Array, "*B T E"]


class Readout(nnx.Module):
    def __init__(self, config: AssociativeConfig, hidden_size: int, rngs: nnx.Rngs) -> None:
        width, code_dim = config.width, config.value_dim - MARKS
        zeros = nnx.initializers.zeros
        self.situation = nnx.Linear(width, width, rngs=rngs)
        self.evidence = nnx.Linear(2 * MARKS + 2, width, use_bias=False, rngs=rngs)
        self.choose = nnx.Linear(width, len(Move), rngs=rngs)
        self.clean_up = nnx.Linear(code_dim, 2 * code_dim, rngs=rngs)
        self.clean_down = nnx.Linear(2 * code_dim, code_dim, kernel_init=zeros, rngs=rngs)
        # Set by `initial_network` to what raises the right logits of the frozen head.
        self.directions = nnx.Param(jnp.zeros((code_dim + len(Move) - Move.END, hidden_size)))
        self.inner = nnx.List(
            [
                nnx.Linear(code_dim, hidden_size, use_bias=False, kernel_init=zeros, rngs=rngs)
                for _ in config.read_layers
            ]
        )

    def __call__(
        self, hidden: Float[Array, "T W"], recall: ops.Recall, previous: ops.Recall
    ) -> Intent:
        """`previous` is the recall one position back, whose marks say if an answer ends there."""
        evidence = jnp.concatenate([_evidence(recall), _evidence(previous)], axis=-1)
        choice = self.choose(jax.nn.relu(self.situation(hidden) + self.evidence(evidence)))
        code = unit_length(recall.values[:, :-MARKS])
        correction = self.clean_down(jax.nn.relu(self.clean_up(code * code.shape[-1] ** 0.5)))
        return Intent(jax.nn.log_softmax(choice), code + 0.05 * correction)

    def at_head(self, intent: Intent) -> Float[Array, "*B T D"]:
        """What to add after the final norm."""
        moves = jnp.exp(intent.moves)
        copied = moves[..., Move.COPY, None] * intent.code
        return jnp.concatenate([copied, moves[..., Move.END :]], axis=-1) @ self.directions[...]

    def at_layer(
        self, index: int, intent: Intent, residual: Float[Array, "*B T D"]
    ) -> Float[Array, "*B T D"]:
        """The residual stream with inner read number `index` added, at the stream's own scale."""
        scale = jnp.sqrt(jnp.mean(residual.astype(jnp.float32) ** 2, -1, keepdims=True) + 1e-6)
        copied = jnp.exp(intent.moves[..., Move.COPY, None]) * intent.code
        return residual + (scale * self.inner[index](copied)).astype(residual.dtype)


def _evidence(recall: ops.Recall) -> Float[Array, "T M"]:
    # Spread out the range of confidence in which a match is in doubt.
    confidence = 8 * (jnp.minimum(recall.confidence, 1.5) - 0.7)
    return jnp.concatenate([recall.values[:, -MARKS:] * MARKS, confidence[:, None]], axis=-1)
