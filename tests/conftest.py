"""Settings and fixtures that every test shares."""

import os
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import settings

# The tests' time goes into compiling, not into running what was compiled.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
if version("jaxlib").startswith("0.10."):  # Later ones lack the flag, and refuse unknown flags.
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAXMEM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of real benchmark files."""
    if not os.environ.get("JAXMEM_DATA"):
        pytest.skip("JAXMEM_DATA does not name a folder of real benchmark files")
    return Path(os.environ["JAXMEM_DATA"])


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a tiny random Qwen2 checkpoint."""
    from tests.tiny import write_tiny_qwen

    return str(write_tiny_qwen(tmp_path_factory.mktemp("tiny-qwen")))


@pytest.fixture(scope="session")
def tiny_hybrid(tmp_path_factory):
    """The folder of a tiny random Qwen3.5 checkpoint."""
    from tests.tiny import HYBRID, write_tiny_qwen

    return str(write_tiny_qwen(tmp_path_factory.mktemp("tiny-hybrid"), **HYBRID))


@pytest.fixture(scope="session")
def tiny_memory(tiny_model, tmp_path_factory):
    """The workdir of an untrained memory on the tiny checkpoint."""
    from jaxmem.train.loop import train
    from tests.tiny_training import tiny_config

    workdir = tmp_path_factory.mktemp("tiny-memory")
    train(tiny_config(tiny_model, "warmup.steps=0", "train.steps=0"), workdir)
    return str(workdir)


@pytest.fixture(scope="session")
def episodic(tiny_model):
    """An untrained episodic memory. It recalls by shared words, and its answers are noise."""
    import jax

    from jaxmem import load_backbone
    from jaxmem.memory import EpisodicMemory
    from jaxmem.memory.episodic.network import EpisodicNetwork
    from tests.tiny_training import episodic_config

    config, backbone = episodic_config(tiny_model).memory, load_backbone(tiny_model)
    return EpisodicMemory(
        config, backbone, jax.jit(EpisodicNetwork, static_argnums=0)(config, backbone.decoder)
    )


@pytest.fixture(scope="session")
def episodic_folder(episodic, tmp_path_factory):
    episodic.save(folder := tmp_path_factory.mktemp("episodic"))
    return str(folder)
