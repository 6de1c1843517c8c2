"""What a run will need, worked out from shapes alone, and what to change if it would not fit."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp

from jaxmem.backbone.model import shape_of
from jaxmem.backbone.shapes import parameter_count
from jaxmem.sharding import weight_shards
from jaxmem.train.config import PHASES, TrainingConfig
from jaxmem.train.kinds import TASKS
from jaxmem.train.task import Footprint

_USABLE = 0.9  # The estimate counts only the largest arrays.


class Plan(NamedTuple):
    """Bytes are for one device, in the phase that needs more."""

    backbone_parameters: int
    devices: int
    weight_bytes: int
    optimiser_bytes: int
    needs: Footprint

    @property
    def device_bytes(self) -> int:
        return self.weight_bytes + self.optimiser_bytes + self.needs.activation_bytes


def plan(config: TrainingConfig, available: int) -> Plan:
    shape, devices = shape_of(config.memory.backbone), config.devices(available)
    config.memory.check_fits(shape)
    needs, count = TASKS[config.kind].footprint(config, shape, devices), parameter_count(shape)
    shards = weight_shards(shape.hidden_size, devices, config.shard_weights)
    weights = (count // shards + needs.teacher_parameters) * jnp.dtype(config.dtype).itemsize
    parts = max(getattr(config, name).parts(devices) for name in PHASES)
    return Plan(count, devices, weights, 4 * needs.trained_parameters * (4 + parts), needs)


def advice(config: TrainingConfig, available: int, room: int | None) -> Iterator[str]:
    """Sentences for the user. `room` is the bytes of one device, if they are known."""
    if (devices := config.devices(available)) < available:
        flags = " ".join(
            f"--config.{name}.batch={math.lcm(phase.batch, available)}"
            for name, phase in config.phases.items()
            if phase.batch % available
        )
        yield f"{available - devices} of {available} devices would idle. Add {flags}"
    if room is None:
        return
    size, changes = f"{room / 2**30:.3g} GiB", dict[str, object]()
    while plan(config, available).device_bytes > _USABLE * room:
        if not (remedy := _remedy(config, devices)):
            yield (
                f"It does not fit in {size}, even a stream at a time. Lower the phases' rows or "
                "memory.state_bytes, or choose a smaller backbone."
            )
            return
        key, changes[key], config = remedy
    flags = " ".join(f"--config.{key}={value}" for key, value in changes.items())
    yield (
        f"It does not fit in {size}. Add {flags}"
        if flags
        else f"By this estimate it fits in {size}."
    )


def _remedy(config: TrainingConfig, devices: int) -> tuple[str, object, TrainingConfig] | None:
    """The mildest setting that saves memory. Only the last, the dtype, does more than round."""
    finer = []
    for name, phase in config.phases.items():
        share = phase.batch // devices
        counts = [n for n in range(phase.parts(devices) + 1, share + 1) if share % n == 0]
        finer += [
            (f"{name}.accumulate", n, config.replace(**{name: {"accumulate": n}}))
            for n in counts[:1]
        ]
    if finer:
        return min(finer, key=lambda remedy: plan(remedy[2], devices).device_bytes)
    can_shard = devices > 1 and shape_of(config.memory.backbone).hidden_size % devices == 0
    if can_shard and not config.shard_weights:
        return "shard_weights", "true", config.replace(shard_weights=True)
    if config.dtype == "float32":
        return "dtype", "bfloat16", config.replace(dtype="bfloat16")
    return None
