"""The `slots` rule: a fixed table of keys and values."""

import dataclasses
import math
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Real

from jaxmem.errors import InputError, unknown_name
from jaxmem.ops.linalg import matmul
from jaxmem.ops.platforms import by_platform
from jaxmem.ops.rule import (
    Recall,
    Traits,
    Writes,
    check_dimensions,
    check_state,
    checked_chunk,
    checked_queries,
)

STORAGES = ("float32", "int8")
FULL_GATE = 0.3
"""From this gate up, a token gets the whole horizon, so that facts go strictly oldest first."""
REPLACING_GATE = 0.1
"""A token with a lower gate replaces nothing, so prose neither overwrites a fact nor searches."""
SHORTLIST = 32
"""An int8 table is read from this many nearest slots: converting it all to float is slow."""

_SEARCH_BLOCK = 8
_NO_COSINE = -2.0  # Below any real one; unlike -inf, it keeps an empty table's softmax finite.


class SlotsState(NamedTuple):
    """The table.

    Attributes:
        expiry: The order of eviction, earliest first, as a time on the clock. 0 in an empty slot.
        clock: The number of chunks written, not counting those that were all padding.
    """

    keys: Real[Array, "size K"]
    values: Real[Array, "size V"]
    expiry: Int[Array, " size"]
    clock: Int[Array, ""]


@dataclasses.dataclass(frozen=True)
class Slots:
    """A table of `size` keys and values, near exact until it is full.

    Every token with a gate above zero is written. With a gate from 0.1, it replaces the slot
    nearest to its key, if that matches, and any earlier token of its chunk that matches either.
    Else it takes an empty slot, or evicts the slot of earliest expiry that the chunk did not match.
    Whatever replaces something keeps the later of the two expiries.

    Forgetting is local here: a token's decay scales the cosine from which a slot matches it, so a
    correction can replace more readily. Gates and decay only steer choices, and get no gradient.

    Attributes:
        storage: `float32`, or `int8` for four times the slots and no gradients.
        match: The cosine from which two keys count as the same.
        horizon: A token expires `horizon * min(1, gate / 0.3) ** 2` chunks after it is written.
            Expiry only orders eviction: nothing is dropped while there is room.
        sharpness: A read averages the values by `softmax(sharpness * cosine)`.
    """

    size: int
    key_dim: int
    value_dim: int
    storage: str = "float32"
    match: float = 0.9
    horizon: int = 8192
    sharpness: float = 50.0

    traits: ClassVar[Traits] = Traits(
        dense=False,
        row_per_token=True,
        options={"storage": "int8"},
        training_options={"storage": "float32"},
    )

    def __post_init__(self) -> None:
        check_dimensions(self)
        if self.storage not in STORAGES:
            raise unknown_name("storage", self.storage, STORAGES)
        if not 0 < self.match <= 1:
            raise InputError(f"match must be above 0 and at most 1, not {self.match!r}")
        if not 0 <= self.horizon <= 2**24:
            raise InputError(f"horizon must be from 0 to {2**24}, not {self.horizon!r}")
        if not 0 < self.sharpness < math.inf:
            raise InputError(f"sharpness must be positive and finite, not {self.sharpness!r}")

    @property
    def max_size(self) -> int:
        return 2**31 - 1

    @property
    def key_scale(self) -> float:
        """Stored key over true key: 254 in int8, or less for narrow keys, whose parts are large."""
        return 1.0 if self.storage == "float32" else 127 * min(2, max(1, self.key_dim**0.5 / 4))

    @property
    def value_scale(self) -> float:
        """Stored value over true value."""
        return 1.0 if self.storage == "float32" else 127.0

    def init(self) -> SlotsState:
        return SlotsState(
            keys=jnp.zeros((self.size, self.key_dim), self.storage),
            values=jnp.zeros((self.size, self.value_dim), self.storage),
            expiry=jnp.zeros(self.size, jnp.int32),
            clock=jnp.zeros((), jnp.int32),
        )

    def write(self, state: SlotsState, writes: Writes) -> SlotsState:
        check_state(self, state)
        keys, values, gates, log_decay = checked_chunk(self, writes)
        if len(gates) > self.size:
            raise InputError(
                f"a chunk of {len(gates)} tokens does not fit in {self.size} slots; "
                "use a larger state or shorter chunks"
            )
        live = gates > 0
        clock = state.clock + live.any()
        lifetime = jnp.round(self.horizon * jnp.minimum(1, gates / FULL_GATE) ** 2)
        least = jnp.where(gates >= REPLACING_GATE, self.match * jnp.exp(log_decay), jnp.inf)
        slots, expiry = self._place(state, keys, live, least, clock + lifetime.astype(jnp.int32))

        def put(table: Array, rows: Array) -> Array:
            return table.at[slots].set(rows, mode="drop", unique_indices=True)

        return SlotsState(
            keys=put(state.keys, self._stored(keys * self.key_scale)),
            values=put(state.values, self._stored(values * self.value_scale)),
            expiry=put(state.expiry, expiry),
            clock=clock,
        )

    def read(self, state: SlotsState, queries: Float[Array, "Q K"]) -> Recall:
        check_state(self, state)
        queries = checked_queries(self, queries)
        if self.storage == "int8":
            cosines, values = self._shortlist(state, queries)
        else:
            cosines = jnp.where(state.expiry[None] > 0, matmul(queries, state.keys.T), _NO_COSINE)
            values = state.values
        weights = jax.nn.softmax(self.sharpness * cosines, axis=-1)
        return Recall(
            values=jnp.einsum("...s,...sv->...v", weights, values, precision="highest"),
            confidence=jnp.where(state.clock > 0, cosines.max(axis=-1), 0),
        )

    def occupancy(self, state: SlotsState) -> Float[Array, ""]:
        return jnp.mean(state.expiry > 0, dtype=jnp.float32)

    def _place(
        self,
        state: SlotsState,
        keys: Float[Array, "T K"],
        live: Bool[Array, " T"],
        least: Float[Array, " T"],
        expiry: Int[Array, " T"],
    ) -> tuple[Int[Array, " T"], Int[Array, " T"]]:
        """Each token's slot, past the end if it is not to be stored, and its expiry there.

        `least` is the cosine from which a token replaces a slot: infinite if it replaces nothing.
        """
        state, keys, least = jax.lax.stop_gradient((state, keys, least))
        replacing = jnp.isfinite(least)
        match = by_platform(
            state.keys, keys, least, cpu=self._few_matches, accelerator=self._matches
        )
        matched = match < self.size

        same_slot = matched[:, None] & (match[:, None] == match[None, :])
        same = same_slot | (matmul(keys, keys.T) >= self.match)
        supersedes = jnp.tril(same & replacing[:, None] & live[None, :], -1)
        stored = live & ~supersedes.any(axis=0)
        expiry = jnp.maximum(expiry, jnp.where(supersedes, expiry[None, :], 0).max(axis=1))
        expiry = jnp.maximum(expiry, state.expiry.at[match].get(mode="fill", fill_value=0))

        # On CPU `top_k` is fast only for floats, which are exact for times near the clock.
        overdue = (state.clock - state.expiry).astype(jnp.float32)
        overdue = jnp.where(state.expiry > 0, overdue, jnp.inf).at[match].set(-jnp.inf, mode="drop")
        _, spare = jax.lax.top_k(overdue, len(keys))
        slots = jnp.where(matched, match, spare[jnp.cumsum(stored & ~matched) - 1])
        # Indices that all differ, even the unused ones, make a scatter cheap to differentiate.
        return jnp.where(stored, slots, self.size + jnp.arange(len(keys))), expiry

    def _matches(
        self, table: Real[Array, "size K"], keys: Float[Array, "T K"], least: Float[Array, " T"]
    ) -> Int[Array, " T"]:
        """The slot that each key replaces, or `size`. Never an empty slot, whose key is zero."""
        nearest, cosine = self._nearest(table, keys)
        return jnp.where((cosine >= least) & (cosine > 0), nearest, self.size)

    def _few_matches(
        self, table: Real[Array, "size K"], keys: Float[Array, "T K"], least: Float[Array, " T"]
    ) -> Int[Array, " T"]:
        """`_matches`, searching only for the few keys that may replace anything.

        The loop's length depends on the data, so an accelerator would wait for its host.
        """
        count, wanted, block = len(keys), jnp.isfinite(least), _SEARCH_BLOCK
        (order,) = jnp.nonzero(wanted, size=count + -count % block, fill_value=count)

        def search(index: Int[Array, ""], found: Int[Array, " T"]) -> Int[Array, " T"]:
            rows = jax.lax.dynamic_slice_in_dim(order, index * block, block)
            return found.at[rows].set(self._matches(table, keys[rows], least[rows]), mode="drop")

        return jax.lax.fori_loop(0, -(-wanted.sum() // block), search, jnp.full(count, self.size))

    def _nearest(
        self, table: Real[Array, "size K"], keys: Float[Array, "T K"]
    ) -> tuple[Int[Array, " T"], Float[Array, " T"]]:
        """The first of the slots nearest to each key, and its cosine."""
        # With the table on the left, XLA repacks only the small operand.
        if self.storage == "int8":
            rounded, step = _quantise(keys)
            scores = _int8_dots(table, rounded)
        else:
            scores, step = matmul(table, keys.T), jnp.ones(len(keys))
        # On CPU two plain reductions are many times faster than one `argmax`.
        best = scores.max(axis=0)
        index = jnp.where(scores == best[None], jnp.arange(self.size)[:, None], self.size)
        return index.min(axis=0), best * step / self.key_scale

    def _shortlist(
        self, state: SlotsState, queries: Float[Array, "Q K"]
    ) -> tuple[Float[Array, "Q S"], Float[Array, "Q S V"]]:
        """The cosines and values of the slots of an int8 table that are nearest to each query."""
        scores = _int8_dots(_quantise(queries)[0], state.keys)
        scores = jnp.where(state.expiry[None] > 0, scores.astype(jnp.float32), -jnp.inf)
        _, slots = jax.lax.top_k(scores, min(SHORTLIST, self.size))
        keys = state.keys[slots].astype(jnp.float32) / self.key_scale
        values = state.values[slots].astype(jnp.float32) / self.value_scale
        cosines = jnp.sum(queries[:, None] * keys, axis=-1)
        return jnp.where(state.expiry[slots] > 0, cosines, _NO_COSINE), values

    def _stored(self, x: Float[Array, "T D"]) -> Real[Array, "T D"]:
        return x if self.storage == "float32" else jnp.round(x).clip(-127, 127).astype(jnp.int8)


def _quantise(rows: Float[Array, "T K"]) -> tuple[Int[Array, "T K"], Float[Array, " T"]]:
    """Each row in int8, using the whole range, and the size of one step in it."""
    step = jnp.maximum(jnp.abs(rows).max(axis=-1), 1e-12) / 127
    return jnp.round(rows / step[:, None]).astype(jnp.int8), step


def _int8_dots(a: Int[Array, "M K"], b: Int[Array, "N K"]) -> Int[Array, "M N"]:
    # XLA misses its int8 kernel, and widens the whole table to int32, if this is spelt `a @ b.T`
    # or if either side has a single row.
    padded = (jnp.pad(x, [(0, int(len(x) == 1)), (0, 0)]) for x in (a, b))
    return jnp.einsum("mk,nk->mn", *padded, preferred_element_type=jnp.int32)[: len(a), : len(b)]
