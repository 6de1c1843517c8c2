"""Fixed whitening maps between the backbone's vectors and the memory's.

They are measured once, before training, and never learned. That is why a memory can copy words
that it has not trained on: every token has a code from the start.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxmem.memory.norms import unit_rms

_SAME_TOKEN = 0.999


class Whitening(NamedTuple):
    """Onto the leading principal components, each scaled to unit variance."""

    mean: Float[Array, " D"]
    projection: Float[Array, "D C"]

    def __call__(self, vectors: Float[Array, "*B D"]) -> Float[Array, "*B C"]:
        return (vectors.astype(jnp.float32) - self.mean) @ self.projection


class Features(NamedTuple):
    """A row of packed sequences. `segments` numbers them from 1; padding is 0."""

    tokens: Float[Array, "*B T K"]
    numerals: Int[Array, "*B T"]  # As `with_numbers` takes them.
    context: Float[Array, "*B T C"]
    segments: Int[Array, "*B T"]


class Basis(NamedTuple):
    tokens: Whitening
    context: Whitening
    numerals: Float[Array, "15 K"]  # The codes of `NUMERALS`. Zero if a file has none.

    def features(
        self,
        embeddings: Float[Array, "*B D"],
        context: Float[Array, "*B C"],
        segments: Int[Array, " *B"],
    ) -> Features:
        codes = unit_rms(self.tokens(embeddings))
        cosines = jnp.matmul(codes, self.numerals.T, precision="highest") / codes.shape[-1]
        numerals = (cosines.argmax(axis=-1) + 1) * (cosines.max(axis=-1) > _SAME_TOKEN)
        return Features(codes, numerals, context, segments)

    def context_codes(self, taps: Float[Array, "*B L D"]) -> Float[Array, "*B C"]:
        return self.context(join_taps(taps))


def unit_length(vectors: Float[Array, "*B D"]) -> Float[Array, "*B D"]:
    return unit_rms(vectors) * vectors.shape[-1] ** -0.5


def join_taps(taps: Float[Array, "*B L D"]) -> Float[Array, "*B L*D"]:
    return unit_rms(taps.astype(jnp.float32)).reshape(*taps.shape[:-2], -1)


def fit_whitening(samples: Float[np.ndarray, "N D"], components: int) -> Whitening:
    mean, covariance = _moments(samples)
    variances, directions = np.linalg.eigh(covariance)
    variances = variances.clip(min=0)  # Rounding can leave a flat direction below it.
    scaled = directions[:, ::-1] / np.sqrt(variances[::-1] + 1e-6 * variances.mean())
    return Whitening(jnp.asarray(mean), jnp.asarray(scaled[:, :components], jnp.float32))


def fit_directions(
    head: Float[np.ndarray, "vocab D"], logits: Float[np.ndarray, "vocab C"]
) -> Float[np.ndarray, "C D"]:
    """The vectors that `head` maps closest to each column of `logits`, up to a constant."""
    mean, covariance = _moments(head)
    cross = (head - mean).T @ logits / len(head)
    return np.linalg.lstsq(covariance, cross, rcond=1e-8)[0].T.astype(np.float32)


def _moments(
    samples: Float[np.ndarray, "N D"],
) -> tuple[Float[np.ndarray, " D"], Float[np.ndarray, "D D"]]:
    mean = samples.mean(axis=0)
    centred = samples - mean
    return mean, (centred.T @ centred).astype(np.float64) / len(samples)
