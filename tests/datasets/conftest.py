import pytest

from tests.datasets.files import write_all


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")


@pytest.fixture
def data(tmp_path, monkeypatch):
    """The default folder of data, with a small copy of every set."""
    monkeypatch.setenv("JAXMEM_DATA", str(tmp_path / "data"))
    return write_all(tmp_path / "data")
