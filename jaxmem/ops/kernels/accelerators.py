"""The way in to the kernels for GPUs and TPUs, and where each may run."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import mlir
from jaxtyping import Array

from jaxmem.errors import InputError
from jaxmem.ops import xla
from jaxmem.ops.kernels.gpu import gated_delta as gpu
from jaxmem.ops.kernels.gpu import launcher
from jaxmem.ops.operands import Operands, Options, Results

IMPLEMENTATIONS = ("tpu", "gpu", "tpu_interpreted", "gpu_interpreted")


def gated_delta(operands: Operands, options: Options, implementation: str) -> Results:
    kernel, _, interpreted = implementation.partition("_")
    if any(map(jax.export.is_symbolic_dim, (*operands.k.shape, *operands.v.shape))):
        raise InputError(f"implementation={implementation!r} needs fixed sizes; pass 'xla'")
    if operands.v.size == 0 or operands.k.size == 0:
        return xla.gated_delta(operands, options)
    if not interpreted:
        operands = operands._replace(beta=operands.beta * _guard().bind(kernel=kernel))
    if kernel == "gpu":
        if not gpu.takes(operands, options):
            return xla.gated_delta(operands, options)
        return gpu.gated_delta(operands, options, bool(interpreted))
    # Pallas is slow to import, and its interface is experimental: only those who ask pay for it.
    try:
        from jaxmem.ops.kernels.tpu.gated_delta import gated_delta as run
    except ImportError as error:
        raise InputError(
            f"implementation={implementation!r} cannot use the Pallas of JAX {jax.__version__} "
            f"({error}); install a JAX that jaxmem supports, or pass 'xla'"
        ) from error
    return run(operands, options, bool(interpreted))


def kernel_for(device: Any) -> str | None:
    """The implementation that this device can run, if any."""
    if launcher.describe(device):
        return "gpu"
    return "tpu" if device.platform == "tpu" else None


@functools.cache
def _guard() -> Primitive:
    """The number 1, or an error on the wrong platform, which is not known until lowering."""
    primitive = Primitive("gated_delta_platform")
    primitive.def_impl(_eagerly)
    primitive.def_abstract_eval(lambda kernel: jax.core.ShapedArray((), jnp.float32))
    mlir.register_lowering(primitive, _lower)
    return primitive


def _eagerly(kernel: str) -> Array:
    with jax.disable_jit(False):
        return jax.jit(functools.partial(_guard().bind, kernel=kernel))()


def _lower(context: mlir.LoweringRuleContext, kernel: str) -> Any:
    platform, needs = ("tpu", "TPUs") if kernel == "tpu" else ("cuda", "Ampere and later GPUs")
    # With no GPU here, it is being lowered for another machine.
    other_gpu = kernel == jax.default_backend() == "gpu" and not launcher.local_gpus()
    if other_gpu or set(context.platforms or context.module_context.platforms) != {platform}:
        raise InputError(
            f"implementation={kernel!r} runs on {needs} only; leave it out, "
            f"or try the kernel on a CPU with '{kernel}_interpreted'"
        )
    return mlir.lower_fun(lambda: jnp.ones((), jnp.float32), multiple_results=False)(context)
