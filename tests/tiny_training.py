"""A training config that suits the tiny random backbone."""

from jaxmem.train.config import load_config

SHAPE = [
    *("memory.taps=1,2", "memory.chunk_tokens=128", "memory.key_dim=32", "memory.value_dim=32"),
    *("memory.context_dim=32", "memory.state_bytes=16384"),
]


def tiny_config(model, *overrides):
    return load_config("smoke", [f"memory.backbone={model}", *SHAPE, *overrides])


def tiny_flags(model):
    return ["--config=smoke", *(f"--config.{x}" for x in [f"memory.backbone={model}", *SHAPE])]
