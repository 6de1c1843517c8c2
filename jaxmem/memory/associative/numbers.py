"""Codes that tell one number from another, and each place in a number from the others.

A backbone's digits are single tokens with much the same embedding. By their codes alone, 2977 is
like 5863, and nothing says which zero of 1000000 has been reached.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt

NUMERALS = "0123456789.,:/-"
DIGITS = 10
_WHOLE_WEIGHT = 2  # All that tells the two 01s of 2024-01-01 apart.
_REACH = 16  # Tokens back that a code depends on.


def with_numbers(
    tokens: Float[Array, "S K"], numerals: Int[Array, " S"], segments: Int[Array, " S"]
) -> Float[Array, "S K"]:
    """`tokens`, each numeral mixed with a code of its digits so far, and one of its whole number.

    Args:
        numerals: Each token's place in `NUMERALS`, from 1, or 0 for any other token.
    """
    back = np.arange(len(tokens))[:, None] - np.arange(_REACH)[None, :]
    is_own = (back >= 0) & (segments[back.clip(0)] == segments[:, None])
    window = jnp.where(is_own, numerals[back.clip(0)], 0)  # The token itself, then those before it.
    is_digit = (window > 0) & (window <= DIGITS)
    digits, unbroken = (jnp.cumsum(~kept, axis=1) == 0 for kept in (is_digit, window > 0))
    # A number starts at a digit, and not at the colon of "Answer:".
    whole = jnp.cumsum((unbroken & is_digit)[:, ::-1], axis=1)[:, ::-1] > 0
    of_digits, of_whole = (
        _code(window, kept, seed, tokens.shape[1]) for seed, kept in enumerate((digits, whole))
    )
    squared_length = 1 + digits[:, :1].astype(int) + _WHOLE_WEIGHT**2 * whole[:, :1]
    return (tokens + of_digits + _WHOLE_WEIGHT * of_whole) * squared_length**-0.5


def _code(
    window: Int[Array, "S W"], kept: Bool[Array, "S W"], seed: int, size: int
) -> Float[Array, "S K"]:
    """Signs from a multiply-shift hash of the kept numerals, or zeros if none is kept."""
    # NumPy promises that this generator never changes, which stored weights depend on.
    drawn = np.random.RandomState(seed).randint(0, 2**32, _REACH + size, np.uint32) | np.uint32(1)
    terms = (window * kept).astype(jnp.uint32) * drawn[None, :_REACH]
    hashed: UInt[Array, "S 1"] = terms.sum(axis=1, keepdims=True, dtype=jnp.uint32)
    signs = ((hashed ^ (hashed >> 15)) * drawn[None, _REACH:]) >> 31
    return kept[:, :1] * (2.0 * signs - 1)
