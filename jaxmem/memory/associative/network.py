"""All the weights of a memory."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxmem import ops
from jaxmem.backbone import Backbone
from jaxmem.backbone.decoder import Decoder
from jaxmem.memory.associative.basis import (
    Basis,
    Features,
    Whitening,
    fit_directions,
    fit_whitening,
    join_taps,
)
from jaxmem.memory.associative.config import MARKS, AssociativeConfig
from jaxmem.memory.associative.encoder import Encoder
from jaxmem.memory.associative.layout import Layout
from jaxmem.memory.associative.mixed_keys import MixedEncoder
from jaxmem.memory.associative.numbers import DIGITS, NUMERALS
from jaxmem.memory.associative.product_keys import ProductEncoder
from jaxmem.memory.associative.readout import Readout
from jaxmem.memory.associative.sum_keys import SumEncoder
from jaxmem.memory.norms import unit_rms
from jaxmem.ops.rule import initial_params, learns
from jaxmem.sharding import to_host

# By how much the read-out first raises a token's logit. It has to outvote the backbone's own guess.
_FIRST_BOOST = 80.0
# Digits differ in directions that few words use. Counting each as this share of the vocabulary
# brings those among the leading components, from which values are made.
_DIGIT_SHARE = 0.005
_ENCODERS: dict[str, type[Encoder]] = {
    "product": ProductEncoder,
    "sum": SumEncoder,
    "mixed": MixedEncoder,
}


class Learned(nnx.Module):
    def __init__(self, config: AssociativeConfig, hidden_size: int, rngs: nnx.Rngs) -> None:
        self.encoder = _ENCODERS[config.keys](config, rngs)
        self.readout = Readout(config, hidden_size, rngs)
        self.start_rule(config.make_rule(), rngs.params())

    def start_rule(self, rule: ops.Rule, key: PRNGKeyArray) -> None:
        self.rule_params = nnx.data(initial_params(rule, key)) if learns(rule) else None


class Network(nnx.Module):
    """The fixed `basis` and the `learned` layers. The backbone is not part of it."""

    def __init__(self, config: AssociativeConfig, basis: Basis, learned: Learned) -> None:
        self.taps = config.taps
        self.read_layers = config.read_layers
        self.basis = nnx.data(basis)
        self.learned = learned

    def features(
        self, decoder: Decoder, ids: Int[Array, "R T"], segments: Int[Array, "R T"]
    ) -> Features:
        """Runs the backbone over packed rows, as far as the deepest tap."""
        taps = decoder.taps(ids, segments > 0, self.taps, segments=segments)
        return self.basis.features(decoder.embed(ids), self.basis.context_codes(taps), segments)


def abstract_network(config: AssociativeConfig, hidden_size: int) -> Network:
    """A network of shapes alone, to load weights into."""

    def make() -> Network:
        tapped = hidden_size * len(config.taps)
        basis = Basis(
            Whitening(jnp.zeros(hidden_size), jnp.zeros((hidden_size, config.key_dim))),
            Whitening(jnp.zeros(tapped), jnp.zeros((tapped, config.context_dim))),
            jnp.zeros((len(NUMERALS), config.key_dim)),
        )
        return Network(config, basis, Learned(config, hidden_size, nnx.Rngs(0)))

    return jax.eval_shape(make)


def initial_network(
    config: AssociativeConfig, backbone: Backbone, taps: Float[np.ndarray, "N L D"], seed: int
) -> Network:
    """An untrained network, with its basis measured on `taps`, a sample of tapped states."""
    decoder, vocabulary = backbone.decoder, backbone.tokenizer.size
    embeddings = to_host(decoder.embeddings)[:vocabulary].astype(np.float32)
    numerals = [backbone.tokenizer.encode(numeral)[-1] for numeral in NUMERALS]
    digits = np.repeat(embeddings[numerals[:DIGITS]], round(_DIGIT_SHARE * vocabulary), axis=0)
    tokens = fit_whitening(np.vstack([embeddings, digits]), config.key_dim)
    basis = Basis(
        tokens=tokens,
        numerals=unit_rms(tokens(jnp.asarray(embeddings[numerals]))),
        context=fit_whitening(np.asarray(join_taps(jnp.asarray(taps))), config.context_dim),
    )
    learned = jax.jit(lambda: Learned(config, backbone.config.hidden_size, nnx.Rngs(seed)))()

    layout = Layout.of(backbone)
    head = to_host(decoder.head_weights)[:vocabulary].astype(np.float32)
    codes = np.asarray(basis.tokens(jnp.asarray(embeddings)))[:, : config.value_dim - MARKS]
    spoken = [layout.end[0], layout.unknown[0], layout.hop[0]]
    one_hot = np.arange(vocabulary)[:, None] == np.array(spoken)[None, :]
    copying, speaking = np.split(fit_directions(head, np.hstack([codes, one_hot])), [-len(spoken)])
    gains = np.sum(speaking * (head[spoken] - head.mean(axis=0)), axis=-1, keepdims=True)
    directions = np.vstack([copying * codes.shape[1] ** -0.5, speaking / gains])
    learned.readout.directions[...] = jnp.asarray(_FIRST_BOOST * directions)
    return Network(config, basis, learned)
