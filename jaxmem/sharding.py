"""Where arrays lie on a mesh. Rows of work are split along its one axis, and weights may be."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding, Sharding
from jax.sharding import PartitionSpec as P

from jaxmem.errors import InputError

AXIS = "devices"

RULES = {
    r"rows": P(AXIS),  # Streams, packed chunks and questions.
    # The backbone's matrices, along the hidden size, if they are sharded at all.
    r"(input|output)_table": P(None, AXIS),
    r"layers\.\d+\.(recurrent\.)?(qkv|gates|gate_up)\.weight": P(None, AXIS),
    r"layers\.\d+\.(recurrent\.)?(out|down)\.weight": P(AXIS, None),
    r".*": P(),  # Norms, biases, states, the memory's weights and the optimiser's.
}

Tree = TypeVar("Tree")


class Placement(NamedTuple):
    """Without a mesh, everything is on the default device."""

    mesh: Mesh | None = None
    shard_weights: bool = False

    @classmethod
    def on(cls, devices: int, shard_weights: bool = False) -> "Placement":
        """On the first `devices` of this process, or on those of all processes."""
        local, everywhere = jax.local_device_count(), jax.device_count()
        if not (1 <= devices <= local or devices == everywhere):
            raise InputError(f"cannot use {devices} devices: JAX finds {local} in this process")
        if devices == 1:
            return cls()
        pool = jax.local_devices() if devices <= local else jax.devices()
        # In order of process, so that a process feeds one block of a batch.
        ordered = sorted(pool, key=lambda device: (device.process_index, device.id))
        return cls(Mesh(ordered[:devices], (AXIS,), axis_types=(AxisType.Auto,)), shard_weights)

    @property
    def size(self) -> int:
        return 1 if self.mesh is None else self.mesh.size

    def of(self, name: str) -> Sharding | None:
        spec = next(spec for pattern, spec in RULES.items() if re.fullmatch(pattern, name))
        return None if self.mesh is None else NamedSharding(self.mesh, spec)

    def of_weight(self, name: str) -> Sharding | None:
        return self.of(name if self.shard_weights else "")

    def put_weight(self, name: str, array: np.ndarray) -> jax.Array:
        return _put(array, self.of_weight(name))

    def replicate(self, tree: Tree) -> Tree:
        """Every process must pass the same values."""
        return jax.tree.map(lambda leaf: _put(leaf, self.of("")), tree)

    def keep_whole(self, tree: Tree) -> Tree:
        """Inside `jax.jit`: a copy on every device, whatever the compiler would prefer."""
        return tree if self.mesh is None else jax.lax.with_sharding_constraint(tree, self.of(""))

    def split(self, tree: Tree) -> Tree:
        """Deals this process's rows among its devices. Too few for that are left as they are."""
        if self.mesh is None or len(jax.tree.leaves(tree)[0]) % len(self.mesh.local_devices):
            return tree
        return jax.make_array_from_process_local_data(self.of("rows"), tree)


def weight_shards(hidden_size: int, devices: int, shard_weights: bool) -> int:
    """Into how many parts the backbone's matrices are divided."""
    shards = devices if shard_weights else 1
    if hidden_size % shards:
        raise InputError(f"a hidden size of {hidden_size} cannot be sharded {shards} ways")
    return shards


def to_host(array: jax.Array) -> np.ndarray:
    """The whole of an array. If it spans processes, all of them must call this."""
    whole = array.is_fully_addressable or array.is_fully_replicated
    return np.asarray(array if whole else multihost_utils.process_allgather(array, tiled=True))


def broadcast(tree: Tree, is_source: bool) -> Tree:
    is_alone = jax.process_count() == 1
    return tree if is_alone else multihost_utils.broadcast_one_to_all(tree, is_source)


def poll(value: int) -> jax.Array:
    """The highest `value` of any process. Nothing waits for it until it is read."""
    values = np.full(jax.local_device_count(), value, np.int32)
    return jnp.max(Placement.on(jax.device_count()).split(values))


def most_of_any_process(value: int) -> int:
    return int(poll(value)) if jax.process_count() > 1 else value


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """An `InputError` in one process stops all of them, where the others would wait for ever."""
    try:
        yield
    except InputError:
        most_of_any_process(1)
        raise
    if most_of_any_process(0):
        raise InputError("another process of this run has stopped; its own message says why")


def _put(array: Any, sharding: Sharding | None) -> jax.Array:
    if sharding is None:
        return jax.device_put(array)
    return jax.make_array_from_callback(array.shape, sharding, np.asarray(array).__getitem__)
