"""The gated delta rule in plain XLA operations, in the form that suits the platform."""

import functools

from jaxmem.ops import batched, stepwise
from jaxmem.ops.dense import key_products
from jaxmem.ops.operands import Operands, Options, Results
from jaxmem.ops.platforms import by_platform


def gated_delta(operands: Operands, options: Options) -> Results:
    if operands.v.size == 0:
        return operands.v[:, :, : None if operands.q.shape[2] else 0], operands.state
    return by_platform(
        expanded(operands, options),
        cpu=functools.partial(stepwise.gated_delta, options=options),
        accelerator=functools.partial(batched.gated_delta, options=options),
    )


def expanded(operands: Operands, options: Options) -> Operands:
    """With the keys that `options.products` stands for."""
    if not options.products:
        return operands
    k = key_products(operands.k, operands.state.shape[2])
    return operands._replace(q=k[:, :, :0], k=k)
