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
    window = _windows(numerals, segments, -np.arange(_REACH))
    is_digit = _is_digit(window)
    digits, unbroken = (jnp.cumsum(~kept, axis=1) == 0 for kept in (is_digit, window > 0))
    # A number starts at a digit, and not at the colon of "Answer:".
    whole = jnp.cumsum((unbroken & is_digit)[:, ::-1], axis=1)[:, ::-1] > 0
    of_digits, of_whole = (
        _code(window, kept, seed, tokens.shape[1]) for seed, kept in enumerate((digits, whole))
    )
    squared_length = 1 + digits[:, :1].astype(int) + _WHOLE_WEIGHT**2 * whole[:, :1]
    return (tokens + of_digits + _WHOLE_WEIGHT * of_whole) * squared_length**-0.5


def number_ends(numerals: Int[Array, " S"], segments: Int[Array, " S"]) -> Int[Array, " S"]:
    """1 at the last digit of a number, -1 at its other digits, and 0 at any other token."""
    own, following, after_that = _windows(numerals, segments, np.arange(3)).T
    goes_on = _is_digit(following) | ((following > 0) & _is_digit(after_that))
    return _is_digit(own) * jnp.where(goes_on, -1, 1)


def _is_digit(numerals: Int[Array, " *B"]) -> Bool[Array, " *B"]:
    return (numerals > 0) & (numerals <= DIGITS)


def _windows(
    numerals: Int[Array, " S"], segments: Int[Array, " S"], offsets: Int[np.ndarray, " W"]
) -> Int[Array, "S W"]:
    """The numerals at `offsets` from each token, or 0 outside its sequence."""
    wanted = np.arange(len(numerals))[:, None] + offsets[None, :]
    places = wanted.clip(0, len(numerals) - 1)
    is_own = (places == wanted) & (segments[places] == segments[:, None])
    return jnp.where(is_own, numerals[places], 0)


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
