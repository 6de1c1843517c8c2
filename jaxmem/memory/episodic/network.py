"""All of an episodic memory's weights."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from jaxmem.backbone.decoder import Decoder
from jaxmem.memory.episodic.config import EpisodicConfig
from jaxmem.memory.episodic.extractor import Extractor
from jaxmem.memory.episodic.finder import Finder

SIGNS, _WORD_SIGNS = 10, 7
"""How many of `replies.Candidate.signs` make a confidence, with an encoder and without."""


class Calibration(nnx.Module):
    """Fitted on held-out questions when training ends. Until then, the reader's odds decide."""

    def __init__(self, signs: int) -> None:
        self.weights: nnx.Param[Float[Array, " signs"]] = nnx.Param(jnp.zeros(signs).at[1].set(1))
        self.least_confidence = nnx.Param(jnp.array(0.1))
        self.recall_weight = nnx.Param(jnp.array(0.0))  # Of an episode's score, on its spans'.


class EpisodicNetwork(nnx.Module):
    def __init__(self, config: EpisodicConfig, decoder: Decoder, seed: int = 0) -> None:
        rngs = nnx.Rngs(seed)
        self.finder = Finder(config, decoder.config.hidden_size, rngs)
        self.reader = Extractor(config, decoder, rngs)
        self.calibration = Calibration(SIGNS if config.encoder else _WORD_SIGNS)


def abstract_network(config: EpisodicConfig, decoder: Decoder) -> EpisodicNetwork:
    return jax.eval_shape(lambda decoder: EpisodicNetwork(config, decoder), decoder)
