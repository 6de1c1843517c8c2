"""Where each data set is published, and where jaxmem keeps it."""

import os
from pathlib import Path

from jaxmem.files import cache_dir


def data_dir() -> Path:
    """The folder with a subfolder for each data set: `JAXMEM_DATA`, or one in the cache."""
    return Path(os.environ.get("JAXMEM_DATA") or cache_dir() / "data").expanduser()
