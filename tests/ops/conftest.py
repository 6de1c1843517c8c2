import os

import jax
import pytest

from jaxmem.ops.kernels.cpu import native


@pytest.fixture(scope="session")
def needs_kernel():
    if not native.available():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the C++ kernel was not built")


@pytest.fixture(autouse=True)
def _no_silent_broadcasts():
    with jax.numpy_rank_promotion("raise"):
        yield
