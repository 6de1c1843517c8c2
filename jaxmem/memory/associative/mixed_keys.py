"""A sum of words, role and trail, whose words are in part a product with the role.

In a sum, "same subject" and "same relation" each give half a match, which is too much for a memory
that must replace a changed value or say `unknown`. A product gives them none. The encoder chooses
the blend, token by token: more of the product for a plain statement, and less for prose.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from jaxmem.memory.associative.basis import unit_length
from jaxmem.memory.associative.config import AssociativeConfig
from jaxmem.memory.associative.encoder import SMALL, Past
from jaxmem.memory.associative.sum_keys import SumEncoder
from jaxmem.memory.norms import unit_rms


class MixedEncoder(SumEncoder):
    def _add_key_layers(self, config: AssociativeConfig, rngs: nnx.Rngs) -> None:
        super()._add_key_layers(config, rngs)
        zeros = nnx.initializers.zeros
        self.meaning = nnx.Linear(config.width, self.words_dim, kernel_init=zeros, rngs=rngs)
        self.barriers = nnx.Linear(config.width, 2, kernel_init=SMALL, rngs=rngs)
        self.pairing = nnx.Linear(config.width, 1, kernel_init=SMALL, rngs=rngs)
        self.binding = nnx.Linear(config.width, 1, kernel_init=SMALL, rngs=rngs)

    def _focus(
        self, hidden: Float[Array, "T W"], seen: Past, visible: Bool[Array, "T S"], asking: bool
    ) -> Float[Array, "2 T S"]:
        """A token such as a full stop can be a barrier, across which a pool takes in less."""
        if asking:
            return super()._focus(hidden, seen, visible, asking)
        heights = jax.nn.softplus(self.barriers(hidden).T - 4)
        passed = jnp.cumsum(heights, axis=1) - heights
        between = jnp.abs(passed[:, :, None] - passed[:, None, :])
        return self.write_pools(hidden, self.write_pools.key(hidden), visible, between)

    def _words(self, seen: Past) -> Float[Array, "S X"]:
        """With what each word means in its place, so that a paraphrase can match too."""
        codes = super()._words(seen)
        weights = 2 * jax.nn.sigmoid(self.pairing(seen.hidden) - 1.5)
        return codes + weights * seen.pairs(codes) + self.meaning(seen.hidden) / 4

    def _bound(
        self, hidden: Float[Array, "T W"], subject: Float[Array, "T X"], role: Float[Array, "T R"]
    ) -> Float[Array, "T X"]:
        signs = jnp.tanh(unit_rms(role))
        signs = jnp.tile(signs, -(-self.words_dim // role.shape[1]))[:, : self.words_dim]
        return (0.3 + self.binding(hidden)) * unit_length(subject * signs)
