"""A training config that suits the tiny random backbone."""

from dataclasses import replace

from jaxmem.train.config import load_config
from jaxmem.train.streams import GENERATED

SHAPE = [
    *("memory.taps=1,2", "memory.chunk_tokens=128", "memory.key_dim=32", "memory.value_dim=32"),
    *("memory.context_dim=32", "memory.state_bytes=16384"),
]


def tiny_config(model, *overrides):
    return load_config("smoke", [f"memory.backbone={model}", *SHAPE, *overrides])


def tiny_flags(model):
    return ["--config=smoke", *(f"--config.{x}" for x in [f"memory.backbone={model}", *SHAPE])]


EPISODIC_SHAPE = [
    *("memory.taps=2,3", "memory.plain_layers=2", "memory.rank=4", "memory.width=24"),
    *("memory.depth=1", "memory.key_dim=8", "memory.state_bytes=65536", "dtype=float32"),
]


def episodic_config(model, *overrides):
    """With generated text alone."""
    config = load_config("episodic", [f"memory.backbone={model}", *EPISODIC_SHAPE, *overrides])
    sources = tuple(each for each in config.data.sources if each.name in GENERATED)
    return replace(config, data=replace(config.data, sources=sources, prose=()))
