"""What training an associative memory needs, worked out from shapes alone."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxmem import ops
from jaxmem.backbone import DecoderConfig
from jaxmem.backbone.model import DTYPES, shape_of
from jaxmem.backbone.shapes import abstract_decoder, layer_activations, parameter_count
from jaxmem.memory.associative.config import HEADS
from jaxmem.memory.associative.network import abstract_network
from jaxmem.sharding import Placement
from jaxmem.train.associative.config import AssociativeTrainingConfig
from jaxmem.train.associative.examples.annotation import blank_example
from jaxmem.train.associative.features import Batch, Frozen, with_features
from jaxmem.train.associative.likelihood import ACCELERATOR_BLOCK
from jaxmem.train.associative.objective import AssociativeObjective
from jaxmem.train.config import PHASES
from jaxmem.train.history import STRETCH
from jaxmem.train.step import initial_opt_state
from jaxmem.train.task import Footprint


def footprint(config: AssociativeTrainingConfig, shape: DecoderConfig, devices: int) -> Footprint:
    both, teacher = [AssociativeObjective.of(name, config) for name in PHASES], config.loss.teacher
    network = abstract_network(config.memory, shape.hidden_size)
    return Footprint(
        trained_parameters=sum(leaf.size for leaf in jax.tree.leaves(network.learned)),
        state_bytes=ops.state_bytes(config.memory.make_rule()),
        activation_bytes=max(_activation_bytes(each, shape, devices) for each in both),
        cache_bytes=sum(cache_bytes(config, each, shape) for each in both),
        teacher_parameters=parameter_count(shape_of(teacher)) if teacher else 0,
    )


def cache_bytes(
    config: AssociativeTrainingConfig, objective: AssociativeObjective, shape: DecoderConfig
) -> int:
    """Of a phase's features on disk, or 0 if they are too large to be cached."""
    memory, phase = objective.memory, objective.phase
    width = 2 * memory.context_dim + objective.through_head * shape.hidden_size
    size = 2 * phase.streams * phase.rows * memory.chunk_tokens * width
    return size if size <= config.data.cache_gib * 2**30 else 0


def abstract_arguments(config: AssociativeTrainingConfig, cached: bool = False) -> dict[str, Any]:
    """Those of `train_step` in the phase `train`, on one device, as shapes."""
    objective, shape = AssociativeObjective.of("train", config), shape_of(config.memory.backbone)
    network = abstract_network(config.memory, shape.hidden_size)
    frozen = Frozen.of(abstract_decoder(shape, DTYPES[config.dtype]), network)
    batch = Batch(blank_example(config.memory, config.train))
    if config.loss.needs_teacher:
        rows = (*batch.example.facts.targets.shape, shape.hidden_size)
        batch = batch._replace(teacher=jax.ShapeDtypeStruct(rows, jnp.bfloat16))
    batch = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct((config.train.batch, *x.shape), x.dtype), batch
    )
    return {
        **{"objective": objective, "placement": Placement(), "learned": network.learned},
        "opt_state": jax.eval_shape(initial_opt_state, objective, network.learned),
        "batch": jax.eval_shape(with_features, frozen, batch) if cached else batch,
        **{"frozen": frozen, "key": jax.eval_shape(jax.random.key, 0), "step": 0},
    }


def _activation_bytes(objective: AssociativeObjective, shape: DecoderConfig, devices: int) -> int:
    """The largest arrays of a step, counted in float32."""
    memory, phase, rule = objective.memory, objective.phase, objective.rule
    example, streams = blank_example(memory, phase), phase.batch // (devices * phase.parts(devices))
    tokens, labels, logits = example.chunks.ids.size, len(example.labels.place), 0
    block = 12 * memory.width + 3 * HEADS * memory.chunk_tokens
    encoder = 2 * tokens * (memory.depth * block + 16 * memory.key_dim + 2 * memory.context_dim)
    layer = layer_activations(shape)
    floats = encoder + 5 * labels * tokens + tokens * layer
    if rule is not None:
        probes = phase.most_questions + objective.loss.retained_facts + objective.loss.pool
        positions = probes * example.facts.places.shape[1]
        floats += (
            (3 * min(phase.chunks, probes + STRETCH) + 2 * probes) * ops.state_bytes(rule) // 4
        )
        floats += positions * (3 * rule.size + 4 * shape.hidden_size)
        logits = min(streams * labels, ACCELERATOR_BLOCK) * shape.vocab_size
        if memory.read_layers:
            above = shape.num_layers - memory.read_layers[0]
            floats += positions * (above * shape.hidden_size + 2 * layer)
    return 4 * (floats * streams + logits)
