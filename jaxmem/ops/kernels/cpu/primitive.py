"""The C++ kernel as a JAX primitive, so that every transformation goes on working.

A `custom_vjp` would lose `jvp` and second derivatives. This primitive has three passes instead:

    forward    (*operands)                            -> out, state, checkpoints
    tangent    (*operands, checkpoints, *tangents)    -> their effect on out and state
    backward   (*operands, checkpoints, *cotangents)  -> the gradients of the moving operands

The last two are each other's transposes. The XLA form defines all three, and stands in wherever
the kernel has nothing to offer. Checkpoints only save the kernel work: no result depends on them.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching
from jaxtyping import Array

from jaxmem.errors import InputError
from jaxmem.ops import xla
from jaxmem.ops.kernels.cpu import lowering, native
from jaxmem.ops.operands import Operands, Options, Results

_COUNT = len(Operands._fields)
_STATE, _SCALE = map(Operands._fields.index, ("state", "scale"))


class Pass(NamedTuple):
    """`moving` indexes the operands that are differentiated. With none, no checkpoint is kept."""

    options: Options
    kind: Literal["forward", "tangent", "backward"] = "forward"
    moving: tuple[int, ...] = ()


def gated_delta(operands: Operands, options: Options) -> Results:
    native.instruction_sets()
    if operands.v.size == 0 or operands.k.size == 0:
        return xla.gated_delta(operands, options)
    out, state, _ = _bind(Pass(options), *operands)
    return out, state


def _bind(step: Pass, *arrays: Array) -> Sequence[Array]:
    return _primitive().bind(*arrays, step=step)


@functools.cache
def _primitive() -> Primitive:
    primitive = lowering.define("gated_delta", _result_types, _choose)
    primitive.def_impl(_eagerly)
    ad.primitive_jvps[primitive] = _jvp
    ad.primitive_transposes[primitive] = _transpose
    batching.fancy_primitive_batchers[primitive] = _batch
    return primitive


def _eagerly(*arrays: Array, step: Pass) -> Sequence[Array]:
    with jax.disable_jit(False):
        return jax.jit(_bind, static_argnums=0)(step, *arrays)


def _result_types(*types: Any, step: Pass) -> list[Any]:
    types = tuple(each.update(weak_type=False) for each in types)
    if step.kind == "backward":
        return [types[index] for index in step.moving]
    q, _, v, _, _, state, _ = types[:_COUNT]
    out = v if q.shape[2] else v.update(shape=(*v.shape[:2], 0, v.shape[3]))
    if step.kind == "tangent":
        return [out, state]
    count = (v.shape[1] - 1) // native.BLOCK if step.moving else 0
    return [out, state, state.update(shape=(*state.shape[:2], count, *state.shape[2:]))]


def flops(*types: Any, step: Pass) -> float:
    """The products with the state that a pass stands for, which a jaxpr no longer shows."""
    q, _, v, _, _, state = (each.shape for each in types[:_SCALE])
    forward = 2.0 * math.prod(v) * state[2] * (3 if q[2] else 2)
    return forward if step.kind == "forward" else 3 * forward  # It runs the forward pass again.


def _pass_by_xla(*arrays: Array, step: Pass) -> list[Array]:
    def run(*moved: Array) -> Results:
        operands = dict(enumerate(arrays[:_COUNT])) | dict(zip(step.moving, moved, strict=True))
        return xla.gated_delta(Operands(*operands.values()), step.options)

    moving, linear = tuple(arrays[index] for index in step.moving), arrays[_COUNT + 1 :]
    if step.kind == "tangent":
        return list(jax.jvp(run, moving, linear)[1])
    if step.kind == "backward":
        return list(jax.vjp(run, *moving)[1](linear))
    checkpoints = _result_types(*map(jax.typeof, arrays), step=step)[2]
    return [*run(*moving), ad.zeros_like_aval(checkpoints)]


def _pass_by_kernel(*arrays: Array, step: Pass) -> Sequence[Array]:
    options = step.options
    call = functools.partial(
        native.call,
        epsilon=options.epsilon,
        highest=options.highest,
        instructions=options.instructions,
        threads=options.threads,
    )
    operands = Operands(*arrays[:_COUNT])
    expanded, pull_back = jax.vjp(functools.partial(xla.expanded, options=options), operands)
    if step.kind == "backward":
        checkpoints, d_out, d_state = arrays[_COUNT:]
        found = call([*expanded, d_out, d_state, checkpoints], expanded[:_SCALE], backward=True)
        # Under `shard_map`, the sum has the type that a foreign call's result lacks.
        typed = (jax.lax.full_like(like, 0) + x for like, x in zip(expanded, found, strict=False))
        (gradients,) = pull_back(Operands._make([*typed, operands.scale]))
        return [gradients[index] for index in step.moving]
    # The state is updated in place, unless the backward pass will need it.
    aliases = {} if step.moving else {_STATE: 1}
    results = _result_types(*map(jax.typeof, arrays), step=step)
    # The kernel makes the products itself for whole vectors of values, if it keeps no checkpoint.
    tall = options.products and operands.v.shape[3] % 16 == 0 and results[2].size == 0
    given = operands if tall else expanded
    if options.products and len(given.state) == 1:
        # As the rule holds it: XLA would copy a state that is reshaped, twice in a scan's step.
        given = given._replace(state=given.state.squeeze((0, 1)))
        results[1] = given.state
    out, state, checkpoints = call(given, results, backward=False, tall=tall, aliases=aliases)
    return out, state.reshape(operands.state.shape), checkpoints


def _jvp(arrays: Sequence[Array], tangents: Sequence[Any], *, step: Pass) -> tuple[Any, Any]:
    moving = tuple(i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero))
    if step.kind != "forward" or not moving:
        tangents = [ad.instantiate_zeros(tangent) for tangent in tangents]
        return jax.jvp(functools.partial(_pass_by_xla, step=step), list(arrays), tangents)
    out, state, checkpoints = _bind(step._replace(moving=moving), *arrays)
    linear = (tangents[index] for index in moving)
    changes = _bind(Pass(step.options, "tangent", moving), *arrays, checkpoints, *linear)
    checkpoints = checkpoints if step.moving else checkpoints[:, :, :0]
    return [out, state, checkpoints], [*changes, ad.Zero(jax.typeof(checkpoints).to_tangent_aval())]


def _transpose(cotangents: Sequence[Any], *arrays: Any, step: Pass) -> list[Any]:
    if step.kind == "forward":
        return _transpose_forward(cotangents, arrays, step)
    fixed, linear = arrays[: _COUNT + 1], arrays[_COUNT + 1 :]
    transposed = step._replace(kind="backward" if step.kind == "tangent" else "tangent")
    results = _bind(transposed, *fixed, *map(ad.instantiate_zeros, cotangents))
    wanted = zip(results, map(ad.is_undefined_primal, linear), strict=True)
    return [None] * len(fixed) + [result if is_wanted else None for result, is_wanted in wanted]


def _transpose_forward(cotangents: Sequence[Any], arrays: Sequence[Any], step: Pass) -> list[Any]:
    """For `jax.linear_transpose`. In what the rule is linear, its gradient is the same anywhere."""
    moving = tuple(i for i, array in enumerate(arrays) if ad.is_undefined_primal(array))
    at_zero = [ad.zeros_like_aval(x.aval) if i in moving else x for i, x in enumerate(arrays)]
    pull_back = jax.vjp(lambda *operands: _bind(step, *operands), *at_zero)[1]
    gradients = pull_back([ad.instantiate_zeros(cotangent) for cotangent in cotangents])
    return [gradient if i in moving else None for i, gradient in enumerate(gradients)]


def _batch(axis: Any, arrays: Sequence[Array], dims: Sequence[Any], *, step: Pass) -> Any:
    """Every array's first axis is the batch, so a mapped axis is folded into that."""
    if all(dim is None for dim in dims):
        results = _bind(step, *arrays)
        return results, [None] * len(results)
    if axis.size == 0 or axis.explicit_mesh_axis:
        results = jax.vmap(functools.partial(_pass_by_xla, step=step), tuple(dims))(*arrays)
        return results, [0] * len(results)
    stacked = [batching.bdim_at_front(*pair, axis.size) for pair in zip(arrays, dims, strict=True)]
    results = _bind(step, *(jax.lax.collapse(x, 0, 2) for x in stacked))
    return [x.reshape(*stacked[0].shape[:2], *x.shape[1:]) for x in results], [0] * len(results)


def _choose(on_cpu: bool, suits: bool, *, step: Pass) -> lowering.Form:
    if step.options.insist and not on_cpu:
        raise InputError("implementation='native' runs on CPUs only; leave it out, or pass 'xla'")
    able = step.kind == "forward" or (step.kind == "backward" and _SCALE not in step.moving)
    by_kernel = able and (suits or step.options.insist)
    return functools.partial(_pass_by_kernel if by_kernel else _pass_by_xla, step=step)
