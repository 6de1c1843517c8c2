"""Operations that are compiled to a C++ kernel where that can run, and to plain XLA elsewhere.

`jax.lax.platform_dependent` cannot do this. An export must run without this library, and XLA
cannot divide a foreign call over a mesh; both show only when the program is lowered.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jaxtyping import Array

Result = TypeVar("Result")
Form = Callable[..., Sequence[Array]]


def define(name: str, result_types: Callable[..., Any], choose: Callable[..., Form]) -> Primitive:
    """A primitive that is lowered as the form that `choose(on_cpu, suits, **params)` returns."""

    def lower(on_cpu: bool, context: mlir.LoweringRuleContext, *values: Any, **params: Any) -> Any:
        module = context.module_context
        alone = _on_one_device(module.axis_context)
        suits = on_cpu and alone and not module.lowering_parameters.for_export
        return mlir.lower_fun(choose(on_cpu, suits, **params))(context, *values)

    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_abstract_eval(result_types)
    mlir.register_lowering(primitive, functools.partial(lower, False))
    mlir.register_lowering(primitive, functools.partial(lower, True), platform="cpu")
    return primitive


def either(kernel: Callable[..., Result], plain: Callable[..., Result], *arrays: Array) -> Result:
    """`kernel` where it can run. Outside `jit`, and when transformed, `plain`."""

    def flat(function: Callable[..., Result]) -> Form:
        return lambda *arrays: jax.tree.leaves(function(*arrays))

    @jax.custom_jvp
    def run(*arrays: Array) -> Result:
        shapes, tree = jax.tree.flatten(jax.eval_shape(plain, *arrays))
        types = tuple(jax.core.ShapedArray(x.shape, x.dtype) for x in shapes)
        forms = {"kernel": flat(kernel), "plain": flat(plain)}
        return jax.tree.unflatten(tree, _either().bind(*arrays, types=types, **forms))

    run.defjvp(lambda arrays, tangents: jax.jvp(plain, arrays, tangents))
    return run(*arrays)


@functools.cache
def _either() -> Primitive:
    def choose(_: bool, suits: bool, *, kernel: Form, plain: Form, types: Any) -> Form:
        return kernel if suits else plain

    def batch(axis: Any, arrays: Any, axes: Any, *, plain: Form, **_: Any) -> tuple[Any, list[int]]:
        results = jax.vmap(plain, tuple(axes), axis_size=axis.size)(*arrays)
        return results, [0] * len(results)

    primitive = define("either", lambda *_, types, **__: types, choose)
    primitive.def_impl(lambda *arrays, plain, **_: plain(*arrays))
    batching.fancy_primitive_batchers[primitive] = batch
    return primitive


def _on_one_device(axes: Any) -> bool:
    if isinstance(axes, mlir.SPMDAxisContext):
        return all(size == 1 or name in axes.manual_axes for name, size in axes.mesh.shape.items())
    return axes.num_devices == 1
