"""Flax NNX layers on the operations of `jaxmem.ops`, for your own models and for the backbone."""

from jaxmem.nn.gated_delta_net import GatedDeltaCache, GatedDeltaNet

__all__ = ["GatedDeltaCache", "GatedDeltaNet"]
