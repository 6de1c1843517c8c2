"""A key, like a query, as three parts side by side, so that a cosine is the sum of three matches:

    words   the codes of the words nearby, pooled by attention
    role    what kind of answer a token would start
    trail   the tokens just before, by which an answer is followed to its end

A question that people wrote shares only some words with its sentence. A product of such weak
matches drowns in the chance matches of thousands of keys. In a sum, chance has one try for
each sentence, whose tokens pool the same words.
"""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from jaxmem.memory.associative.basis import Features, unit_length
from jaxmem.memory.associative.config import AssociativeConfig
from jaxmem.memory.associative.encoder import LOOKBACK, SMALL, Encoder, Factors, Past, shifted

_AHEAD = (-1, -2)
_FIRST_MIX = (1.0, 0.5, 0.0, 0.8, 0.4, 0.3)  # Of the two pools, the token itself, and the trail.


class SumEncoder(Encoder):
    first_slopes = (0.05, 0.3)  # One pool takes in the sentence, and the other a phrase.

    def _add_key_layers(self, config: AssociativeConfig, rngs: nnx.Rngs) -> None:
        width, key_dim = config.width, config.key_dim
        self.words_dim, self.trail_dim = 5 * key_dim // 8, key_dim // 8
        self.ahead = nnx.Linear(len(_AHEAD) * width, width, kernel_init=SMALL, rngs=rngs)
        role_dim, mixes = key_dim - self.words_dim - self.trail_dim, len(_FIRST_MIX)
        self.role = nnx.Linear(width, role_dim, kernel_init=SMALL, rngs=rngs)
        self.mix = nnx.Linear(width, mixes, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def _embedded(self, features: Features, *, asking: bool) -> Float[Array, "T W"]:
        hidden = super()._embedded(features, asking=asking)
        if asking:
            return hidden
        # The backbone looks only back, and where an answer ends shows in what follows.
        following = [shifted(hidden, features.segments, distance) for distance in _AHEAD]
        return hidden + self.ahead(jnp.concatenate(following, axis=-1))

    def _address(
        self, hidden: Float[Array, "T W"], seen: Past, visible: Bool[Array, "T S"], *, asking: bool
    ) -> tuple[Float[Array, "T K"], Factors]:
        new, codes = len(hidden), self._words(seen)
        mix = jnp.array(_FIRST_MIX)[:, None, None] + self.mix(hidden).T[..., None] / 2
        focus = self._focus(hidden, seen, visible, asking)
        role = self.role(hidden) * self.role.out_features**-0.5
        pooled, own = unit_length(focus @ codes), unit_length(codes[-new:])
        words = mix[0] * pooled[0] + mix[1] * pooled[1] + mix[2] * own
        words += self._bound(hidden, pooled[0], role)
        # The last components, since the first ones are alike in all common words.
        tails = unit_length(seen.codes[:, -self.trail_dim :])
        trail = sum(
            weight * jnp.roll(seen.earlier(tails, back + (not asking))[-new:], back, axis=-1)
            for back, weight in enumerate(mix[-LOOKBACK:])
        )
        key = unit_length(jnp.concatenate([words, role, trail], axis=-1))
        return key, Factors(focus.swapaxes(0, 1), unit_length(role))

    def _words(self, seen: Past) -> Float[Array, "S X"]:
        """What the pools average."""
        return seen.codes[:, : self.words_dim]

    def _bound(
        self, hidden: Float[Array, "T W"], subject: Float[Array, "T X"], role: Float[Array, "T R"]
    ) -> Float[Array, "T X"]:
        """What matches only if the first pool and the role both do."""
        return jnp.zeros_like(subject)
