"""What a run will need, worked out from shapes alone."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxmem import ops
from jaxmem.backbone import DecoderConfig
from jaxmem.backbone.model import DTYPES, shape_of
from jaxmem.backbone.shapes import abstract_decoder, parameter_count
from jaxmem.errors import InputError
from jaxmem.memory.associative.config import HEADS, AssociativeConfig
from jaxmem.memory.associative.network import Learned, abstract_network
from jaxmem.memory.episodic import network as episodic_network
from jaxmem.memory.episodic import slots
from jaxmem.memory.storage import leaf_name
from jaxmem.sharding import Placement, weight_shards
from jaxmem.train.associative.examples.annotation import blank_example
from jaxmem.train.associative.features import Batch, Frozen, stream_bytes, with_features
from jaxmem.train.associative.objective import Objective
from jaxmem.train.config import EpisodicTrainingConfig, TrainingConfig
from jaxmem.train.retention import ARMS


class Plan(NamedTuple):
    """Bytes are for one device, in the phase that needs more."""

    backbone_parameters: int
    trained_parameters: int
    state_bytes: int
    devices: int
    weight_bytes: int
    optimiser_bytes: int
    activation_bytes: int
    cache_bytes: int  # On disk, for both phases.

    @property
    def device_bytes(self) -> int:
        return self.weight_bytes + self.optimiser_bytes + self.activation_bytes


def devices_for(config: TrainingConfig, available: int, processes: int = 1) -> int:
    """How many devices the batches can be divided among. Several processes must use them all."""
    phases = [phase for phase in (config.warmup, config.train) if phase.steps]
    devices = math.gcd(available, *(phase.batch for phase in phases))
    if processes > 1 and devices < available:
        raise InputError(f"each phase's batch must be a multiple of the {available} devices")
    has_teacher = ARMS[config.loss.arm].needs_teacher and isinstance(
        config.memory, AssociativeConfig
    )
    if processes > 1 and has_teacher:
        raise InputError(f"the arm {config.loss.arm} runs in one process only")
    return devices


def caches_features(
    config: TrainingConfig, objective: Objective, shape: DecoderConfig, processes: int = 1
) -> bool:
    """A process cannot run the backbone alone to fill a cache, so several never keep one."""
    return processes == 1 and _cache_bytes(objective, shape) <= config.data.cache_gib * 2**30


def plan(config: TrainingConfig, available: int) -> Plan:
    shape, devices = shape_of(config.memory.backbone), devices_for(config, available)
    config.memory.check_fits(shape)
    shards = weight_shards(shape.hidden_size, devices, config.shard_weights)
    itemsize = jnp.dtype(DTYPES[config.dtype]).itemsize
    weight_bytes = parameter_count(shape) * itemsize // shards
    if isinstance(config, EpisodicTrainingConfig):
        return _episodic_plan(config, shape, devices, weight_bytes)
    if config.loss.teacher:  # It is never sharded.
        weight_bytes += parameter_count(shape_of(config.loss.teacher)) * itemsize
    learned = abstract_network(config.memory, shape.hidden_size).learned
    trained = sum(leaf.size for leaf in jax.tree.leaves(learned))
    objectives = Objective.warmup(config), Objective.main(config)
    cached = (objective for objective in objectives if caches_features(config, objective, shape))
    return Plan(
        backbone_parameters=parameter_count(shape),
        trained_parameters=trained,
        state_bytes=ops.state_bytes(config.memory.make_rule()),
        devices=devices,
        weight_bytes=weight_bytes,
        optimiser_bytes=4
        * trained
        * (4 + max(objective.phase.parts(devices) for objective in objectives)),
        activation_bytes=max(
            _activation_bytes(objective, shape, devices) for objective in objectives
        ),
        cache_bytes=sum(_cache_bytes(objective, shape) for objective in cached),
    )


def _episodic_plan(
    config: EpisodicTrainingConfig, shape: DecoderConfig, devices: int, weight_bytes: int
) -> Plan:
    memory, phase = config.memory, config.train
    network = episodic_network.abstract_network(memory, abstract_decoder(shape, jnp.float32))
    trained = sum(leaf.size for leaf in jax.tree.leaves(network))
    dimensions = (memory.key_dim, shape.vocab_size)
    state = slots.blank_state(slots.size_within(memory.state_bytes, *dimensions), *dimensions)
    # The adapted layers keep their activations for the backward pass.
    attention = 2 * shape.num_heads * memory.context_tokens
    layer = 4 * shape.intermediate_size + 8 * shape.hidden_size + attention
    tokens = memory.context_tokens * phase.batch // (devices * phase.parts(devices))
    return Plan(
        backbone_parameters=parameter_count(shape),
        trained_parameters=trained,
        state_bytes=slots.count_bytes(state),
        devices=devices,
        weight_bytes=weight_bytes,
        optimiser_bytes=4 * trained * (4 + phase.parts(devices)),
        activation_bytes=4 * tokens * layer * (memory.taps[-1] - memory.plain_layers + 1),
        cache_bytes=0,
    )


def abstract_inputs(
    config: TrainingConfig, objective: Objective, placement: Placement, *, cached: bool
) -> tuple[Learned, Any, Frozen, Batch, Any]:
    """The array arguments of `train_step`, as shapes."""
    shape = shape_of(config.memory.backbone)
    network = abstract_network(config.memory, shape.hidden_size)
    frozen = Frozen(abstract_decoder(shape, DTYPES[config.dtype]), network.basis)
    example = blank_example(config.memory, objective.phase)
    batch = Batch(example)
    if objective.through_head and ARMS[config.loss.arm].needs_teacher:
        rows = (*example.facts.targets.shape, shape.hidden_size)
        batch = batch._replace(teacher=jax.ShapeDtypeStruct(rows, jnp.bfloat16))
    batch = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((objective.phase.batch, *x.shape), x.dtype), batch
    )
    if cached:
        batch = jax.eval_shape(
            lambda *given: with_features(given[0], objective, given[1]), frozen, batch
        )

    def placed(tree: Any, where: Any) -> Any:
        return jax.tree.map_with_path(
            lambda at, x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=where(leaf_name(at))),
            tree,
        )

    opt_state = jax.eval_shape(objective.optimizer().init, network.learned)
    whole = (network.learned, opt_state, network.basis, jax.eval_shape(jax.random.key, 0))
    learned, opt_state, basis, key = placed(whole, lambda name: placement.of(""))
    frozen = Frozen(placed(frozen.decoder, placement.of_weight), basis)
    return learned, opt_state, frozen, placed(batch, lambda name: placement.of("rows")), key


def _cache_bytes(objective: Objective, shape: DecoderConfig) -> int:
    return objective.phase.streams * stream_bytes(objective, shape.hidden_size)


def _activation_bytes(objective: Objective, shape: DecoderConfig, devices: int) -> int:
    """The largest arrays of a step, counted in float32."""
    memory, phase = objective.memory, objective.phase
    example = blank_example(memory, phase)
    tokens, labels = example.chunks.ids.size, len(example.labels.place)
    block = 12 * memory.width + 3 * HEADS * memory.chunk_tokens
    encoder = 2 * tokens * (memory.depth * block + 16 * memory.key_dim + 2 * memory.context_dim)
    layer = 4 * shape.intermediate_size + 8 * shape.hidden_size
    floats = encoder + 5 * labels * tokens + tokens * layer
    if objective.rule is not None:
        probes = phase.chunks + objective.loss.retained_facts + objective.loss.pool
        positions = probes * example.facts.places.shape[1]
        floats += (3 * phase.chunks + 2 * probes) * ops.state_bytes(objective.rule) // 4
        floats += positions * (3 * objective.rule.size + 4 * shape.hidden_size)
        if memory.read_layers:
            above = shape.num_layers - memory.read_layers[0]
            floats += positions * (above * shape.hidden_size + 2 * layer)
    return 4 * floats * phase.batch // (devices * phase.parts(devices))
