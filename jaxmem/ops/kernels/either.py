"""One operation in two forms: a CPU's own, and a plain one for everything else."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jaxtyping import Array

Result = TypeVar("Result")
Flat = Callable[..., Sequence[Array]]


def either(on_cpu: Callable[..., Result], plain: Callable[..., Result], *arrays: Array) -> Result:
    """`on_cpu` in a program compiled for a CPU. Outside `jit`, and when transformed, `plain`.

    Unlike `jax.lax.platform_dependent`, it keeps foreign calls out of an export.
    """

    def flat(function: Callable[..., Result]) -> Flat:
        return lambda *arrays: jax.tree.leaves(function(*arrays))

    @jax.custom_jvp
    def run(*arrays: Array) -> Result:
        shapes, tree = jax.tree.flatten(jax.eval_shape(plain, *arrays))
        types = tuple(jax.core.ShapedArray(x.shape, x.dtype) for x in shapes)
        forms = {"on_cpu": flat(on_cpu), "plain": flat(plain)}
        return jax.tree.unflatten(tree, _primitive().bind(*arrays, types=types, **forms))

    run.defjvp(lambda arrays, tangents: jax.jvp(plain, arrays, tangents))
    return run(*arrays)


@functools.cache
def _primitive() -> Primitive:
    primitive = Primitive("either")
    primitive.multiple_results = True
    primitive.def_impl(lambda *arrays, plain, **_: plain(*arrays))
    primitive.def_abstract_eval(lambda *_, types, **__: types)
    batching.fancy_primitive_batchers[primitive] = _batch
    mlir.register_lowering(primitive, functools.partial(_lower, is_cpu=False))
    mlir.register_lowering(primitive, functools.partial(_lower, is_cpu=True), platform="cpu")
    return primitive


def _batch(
    axis: Any, arrays: Sequence[Array], axes: Sequence[int | None], *, plain: Flat, **_: Any
) -> tuple[Sequence[Array], list[int]]:
    results = jax.vmap(plain, tuple(axes), axis_size=axis.size)(*arrays)
    return results, [0] * len(results)


def _lower(
    context: mlir.LoweringRuleContext,
    *values: Any,
    is_cpu: bool,
    on_cpu: Flat,
    plain: Flat,
    **_: Any,
) -> Any:
    suits = is_cpu and not context.module_context.lowering_parameters.for_export
    return mlir.lower_fun(on_cpu if suits else plain)(context, *values)
