"""What every update rule is, and what can be done with any of them."""

import bisect
import dataclasses
import functools
import numbers
from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxmem.errors import InputError
from jaxmem.ops.linalg import in_blocks
from jaxmem.ops.platforms import by_platform

State = TypeVar("State")
Result = TypeVar("Result")


class Writes(NamedTuple):
    """The tokens of a chunk, as a rule sees them.

    A token whose gate and log-decay are both exactly zero is padding, and changes nothing.

    Attributes:
        keys: Of unit length.
        values: With components from -1 to 1.
        gates: How much each token is worth keeping, from 0 to 1.
        log_decay: At most 0: the log of the factor by which older values fade before each token.
    """

    keys: Float[Array, "*chunks T K"]
    values: Float[Array, "*chunks T V"]
    gates: Float[Array, "*chunks T"]
    log_decay: Float[Array, "*chunks T"]


class Recall(NamedTuple):
    """What a state gives back for some queries; all zeros if it is empty."""

    values: Float[Array, "*batch Q V"]
    confidence: Float[Array, "*batch Q"]


@dataclasses.dataclass(frozen=True)
class Traits:
    """What a memory and its trainer need to know of a rule, as its class attribute `traits`.

    Attributes:
        dense: Every write adds to every read, and decay fades the whole state. Otherwise a read
            picks the nearest keys, and a token's decay marks it as correcting an earlier one.
        row_per_token: `size` counts tokens. So a state must hold a whole chunk, and training
            needs no more rows than a stream has tokens.
        options: The fields that a memory sets, unless its config gives other values.
        training_options: The fields that training sets over those, such as to get gradients.
    """

    dense: bool = True
    row_per_token: bool = False
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    training_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)


class Rule(Protocol[State]):
    """Pure functions over an explicit, unbatched state: use `jax.vmap` for many states.

    A rule is a frozen dataclass. Its fields are `size`, `key_dim`, `value_dim` and any options,
    which are static under `jax.jit` and so must be hashable. It may declare `Traits`.

    A rule that learns has a method `init_params(key)`, which returns any pytree of float arrays,
    and a field `params = None`, where its other methods find them.

    Accelerators want few, large steps. So beside `write` a rule may define `write_chunks` and
    `chunk_states`, which take a state and N chunks and stand in there for `scan_writes` and
    `scan_states`. A subclass with a `write` of its own does not inherit them.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def size(self) -> int:
        """The number of rows in the state: key features or slots."""

    @property
    def max_size(self) -> int:
        """The largest `size` that the other settings allow."""

    @property
    def key_dim(self) -> int: ...

    @property
    def value_dim(self) -> int: ...

    def init(self) -> State:
        """The empty state."""

    def write(self, state: State, writes: Writes) -> State:
        """The state after one chunk."""

    def read(self, state: State, queries: Float[Array, "Q K"]) -> Recall:
        """What the state holds for each query of unit length."""

    def occupancy(self, state: State) -> Float[Array, ""] | None:
        """The share of the state in use, or None where every write touches all of it."""


AnyRule = TypeVar("AnyRule", bound=Rule[Any])


def traits_of(rule: Rule[Any] | type[Rule[Any]]) -> Traits:
    return getattr(rule, "traits", Traits())


def learns(rule: object) -> bool:
    return hasattr(rule, "init_params")


def params_of(rule: Any) -> Any:
    return rule.params if learns(rule) else None


def with_params(rule: AnyRule, params: Any) -> AnyRule:
    """`rule` with these parameters, if it learns. With None it is hashable."""
    return dataclasses.replace(cast(Any, rule), params=params) if learns(rule) else rule


def initial_params(rule: Any, key: PRNGKeyArray) -> Any:
    """In float32, as a memory stores them; None for a rule that does not learn."""
    params = rule.init_params(key) if learns(rule) else None
    return jax.tree.map(lambda x: jnp.asarray(x, jnp.float32), params)


def takes_params(rule: Rule[Any], params: Any) -> bool:
    return bool(_form(params) == _form(_abstract_params(rule)))


def _abstract_params(rule: Rule[Any]) -> Any:
    return jax.eval_shape(lambda: initial_params(rule, jax.random.key(0)))


def static_part(rule: AnyRule) -> AnyRule:
    """`rule` without its parameters, to be a static argument of `jax.jit`."""
    static = with_params(rule, None)
    try:
        hash(static)
    except TypeError as error:
        raise InputError(
            f"the rule {type(rule).__name__} has a field that is not hashable ({error}); "
            "arrays belong in its field `params`, and come from its method `init_params(key)`"
        ) from error
    return static


def jit_for_rule(function: Callable[..., Result]) -> Callable[..., Result]:
    """`jax.jit` for a function of a rule, which compiles once for all values of its parameters."""

    def traced(static: Rule[Any], params: Any, *args: Any, **kwargs: Any) -> Result:
        _check_params(rule := with_params(static, params))
        return function(rule, *args, **kwargs)

    traced.__name__ = function.__name__
    compiled = jax.jit(traced, static_argnums=0)

    @functools.wraps(function)
    def call(rule: Rule[Any], *args: Any, **kwargs: Any) -> Result:
        return compiled(static_part(rule), params_of(rule), *args, **kwargs)

    return call


def for_training(rule: AnyRule, tokens: int) -> AnyRule:
    """The form of `rule` that trains on streams of up to so many tokens."""
    traits = traits_of(rule)
    rule = dataclasses.replace(rule, **traits.training_options)
    if not traits.row_per_token:
        return rule
    smaller = dataclasses.replace(rule, size=min(rule.size, tokens))
    return smaller if takes_params(smaller, _abstract_params(rule)) else rule


@jit_for_rule
def scan_writes(rule: Rule[State], state: State, writes: Writes) -> State:
    """The state after N chunks, written in order by one `jax.lax.scan` over the first axis."""

    def in_turn(state: State, writes: Writes) -> State:
        return jax.lax.scan(lambda state, x: (rule.write(state, x), None), state, writes)[0]

    return _scan(rule, "write_chunks", in_turn, state, writes)


@jit_for_rule
def scan_states(rule: Rule[State], state: State, writes: Writes) -> State:
    """The states after each of N chunks, stacked. The backward pass recomputes the writes."""

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def step(state: State, chunk: Writes) -> tuple[State, State]:
        state = rule.write(state, chunk)
        return state, state

    return _scan(rule, "chunk_states", lambda *x: jax.lax.scan(step, *x)[1], state, writes)


def _scan(
    rule: Rule[State], method: str, in_turn: Callable[..., State], state: State, writes: Writes
) -> State:
    """`in_turn`, but on accelerators the rule's own `method`, if that goes with its `write`."""
    owner = next(cls for cls in type(rule).__mro__ if {"write", method} & vars(cls).keys())
    if method not in vars(owner) or writes.gates.ndim != 2 or writes.gates.size == 0:
        return in_turn(state, writes)

    def at_once(state: State, writes: Writes) -> State:
        check_state(rule, state)
        return getattr(rule, method)(state, jax.vmap(lambda x: checked_chunk(rule, x))(writes))

    return by_platform(state, writes, cpu=in_turn, accelerator=at_once)


def regrouped(writes: Writes, most: int) -> Writes:
    """The same tokens in the fewest chunks of at most `most`, with padding at the end."""
    count = -(-writes.gates.size // most)
    size = min(most, writes.gates.size)
    return Writes(*(in_blocks(jax.lax.collapse(x, 0, 2), count, size) for x in writes))


def state_bytes(rule: Rule[Any]) -> int:
    """The size of a state, counting every array in it but no parameters. Allocates nothing."""
    state = jax.eval_shape(lambda params: with_params(rule, params).init(), _abstract_params(rule))
    return sum(array.size * array.dtype.itemsize for array in jax.tree.leaves(state))


def largest_within(rule: AnyRule, state_bytes: int) -> AnyRule:
    """`rule` with the largest `size`, up to its `max_size`, whose state fits in `state_bytes`."""
    cost = functools.partial(_bytes_at_size, rule)
    sizes = range(1, min(rule.max_size, state_bytes) + 1)
    size = bisect.bisect_right(sizes, state_bytes, key=cost)
    if size == 0:
        raise InputError(
            f"no {type(rule).__name__} state fits in {state_bytes} bytes; "
            f"the smallest takes {cost(1)}"
        )
    rule = dataclasses.replace(rule, size=size)
    if params_of(rule) is not None:
        _check_params(rule)
    return rule


def _bytes_at_size(rule: Rule[Any], size: int) -> int:
    return state_bytes(dataclasses.replace(rule, size=size))


def check_dimensions(rule: Rule[Any]) -> None:
    """Refuses a rule whose state could not be built."""
    for name in ("size", "key_dim", "value_dim"):
        value = getattr(rule, name)
        if not isinstance(value, numbers.Integral) or value < 1:
            raise InputError(f"{name} must be a positive whole number, not {value!r}")
    if rule.size > rule.max_size:
        raise InputError(
            f"{type(rule).__name__} with key_dim {rule.key_dim} allows a size of at most "
            f"{rule.max_size}, not {rule.size}"
        )


def check_shape(name: str, array: Array, expected: tuple[int, ...]) -> None:
    """Refuses an array of another shape, which might otherwise broadcast in silence."""
    if array.shape != expected:
        raise InputError(f"expected {name} of shape {expected}, got {array.shape}")


def _check_params(rule: Rule[Any]) -> None:
    if not takes_params(rule, params := params_of(rule)):
        raise InputError(
            f"{type(rule).__name__} of size {rule.size} takes params like "
            f"{_form(_abstract_params(rule))}, not {_form(params)}; its init_params makes them"
        )


def check_state(rule: Rule[Any], state: Any) -> None:
    """Refuses the state of another rule, size or storage, which might be misread in silence."""
    expected, given = _state_forms(cast(Hashable, static_part(rule))), _form(state)
    if given not in expected:
        raise InputError(f"expected a state like {expected[0]}, got {given}")


@functools.lru_cache(maxsize=64)
def _state_forms(rule: Any) -> list[Any]:
    """A subclass that adds to the state hands its parent the parent's part, so that counts too."""

    def states(params: Any) -> list[Any]:
        inits = (vars(cls)["init"] for cls in type(rule).__mro__ if "init" in vars(cls))
        return [init.__get__(with_params(rule, params))() for init in inits]

    return _form(jax.eval_shape(states, _abstract_params(rule)))


def _form(state: Any) -> Any:
    def describe(leaf: Any) -> str:
        array = leaf if hasattr(leaf, "dtype") else np.asarray(leaf)
        kind = "float" if jnp.issubdtype(array.dtype, jnp.floating) else "int"
        return f"{kind}{list(array.shape)}"

    return jax.tree.map(describe, state)


def checked_chunk(rule: Rule[Any], writes: Writes) -> Writes:
    """`writes` in float32 and safe to compute on, if they are one chunk that `rule` can take."""
    if writes.gates.ndim != 1 or writes.gates.size == 0:
        raise InputError(f"expected one chunk's gates, of shape (T,), got {writes.gates.shape}")
    tokens = len(writes.gates)
    check_shape("keys", writes.keys, (tokens, rule.key_dim))
    check_shape("values", writes.values, (tokens, rule.value_dim))
    check_shape("log_decay", writes.log_decay, (tokens,))
    keys, values, gates, log_decay = (jnp.asarray(array, jnp.float32) for array in writes)

    # A gate of 0 cannot cancel an overflow. What is in range stays, to give the gate its gradient.
    def tamed(rows: Float[Array, "T D"]) -> Float[Array, "T D"]:
        return jnp.where((gates != 0)[:, None] | (jnp.abs(rows) <= 1), rows, 0)

    return Writes(tamed(keys), tamed(values), gates, log_decay)


def checked_queries(rule: Rule[Any], queries: Float[Array, "Q K"]) -> Float[Array, "Q K"]:
    """`queries` in float32, if they are a matrix of the width that `rule` takes."""
    check_shape("queries", queries, (*queries.shape[:1], rule.key_dim))
    return jnp.asarray(queries, jnp.float32)
