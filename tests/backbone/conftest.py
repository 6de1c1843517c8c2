import shutil
from pathlib import Path

import pytest

from jaxmem.backbone import load_backbone


@pytest.fixture(scope="session")
def backbone(tiny_model):
    return load_backbone(tiny_model)


@pytest.fixture
def folder(tiny_model, tmp_path):
    """A copy of the tiny checkpoint that a test may change."""
    return Path(shutil.copytree(tiny_model, tmp_path / "model"))
