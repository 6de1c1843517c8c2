"""A key, like a query, as the elementwise product of two vectors:

    subject   the codes of the tokens that say whom this is about, pooled by attention
    role      what is said of them, and which tokens of the answer came just before

The cosine of two such products is close to the product of the two cosines, so a match needs both.
"""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from jaxmem.memory.associative.basis import Features, unit_length
from jaxmem.memory.associative.config import AssociativeConfig
from jaxmem.memory.associative.encoder import LOOKBACK, SMALL, Encoder, Factors, Past
from jaxmem.memory.associative.numbers import number_ends
from jaxmem.memory.norms import unit_rms


class ProductEncoder(Encoder):
    def _add_key_layers(self, config: AssociativeConfig, rngs: nnx.Rngs) -> None:
        width, key_dim = config.width, config.key_dim
        self.relation = nnx.Linear(key_dim, key_dim, use_bias=False, rngs=rngs)
        # A role of all ones makes the untrained encoder a bag-of-words matcher.
        self.role = nnx.Linear(
            width, key_dim, kernel_init=SMALL, bias_init=nnx.initializers.ones, rngs=rngs
        )
        self.mix = nnx.Linear(width, LOOKBACK + 1, kernel_init=SMALL, rngs=rngs)

    def _embedded(self, features: Features, *, asking: bool) -> Float[Array, "T W"]:
        hidden = super()._embedded(features, asking=asking)
        if asking:
            return hidden
        # The backbone looks only back, so to it the 10.0 of 10.0.0.1 is a whole number.
        signs = (-1.0) ** jnp.arange(hidden.shape[-1])
        return hidden + jnp.outer(number_ends(features.numerals, features.segments), signs)

    def _address(
        self, hidden: Float[Array, "T W"], seen: Past, visible: Bool[Array, "T S"], *, asking: bool
    ) -> tuple[Float[Array, "T K"], Factors]:
        new, codes = len(hidden), seen.codes
        mix = 2 * jax.nn.sigmoid(self.mix(seen.hidden) - 1)
        subject_weights, relation_weights = focus = self._focus(hidden, seen, visible, asking)
        subject = subject_weights @ (codes + mix[:, -1:] * seen.pairs(codes))
        role = self.role(hidden) + self.relation(relation_weights @ codes)
        for back in range(LOOKBACK):
            code = jnp.roll(seen.earlier(codes, back + (not asking))[-new:], back + 3, axis=-1)
            role += mix[-new:, back, None] * code
        # Unbounded, a few components would dominate the product and blur subjects together.
        subject, role = jnp.tanh(unit_rms(subject)), jnp.tanh(unit_rms(role))
        return unit_length(subject * role), Factors(focus.swapaxes(0, 1), unit_length(role))
