"""Where a memory's weights are, and the backbone that they belong to."""

import os
from pathlib import Path

from jaxmem.errors import InputError
from jaxmem.files import user_path

WEIGHTS_FILE = "memory.safetensors"
_SHIPPED = Path(__file__).parent / "shipped"


def find(name_or_path: str | os.PathLike[str]) -> Path:
    """The weights of an exported folder, a training workdir or a shipped memory."""
    path = user_path(name_or_path)
    for folder in (path, path / "memory", _SHIPPED / path):
        if (folder / WEIGHTS_FILE).is_file():
            return folder / WEIGHTS_FILE
    if (path / "checkpoints").is_dir():
        raise InputError(f"the training in {path} is unfinished; repeat its command to resume it")
    shipped = ", ".join(sorted(file.parent.name for file in _SHIPPED.glob(f"*/{WEIGHTS_FILE}")))
    raise InputError(
        f"no memory at {name_or_path}: expected a training workdir, a folder with {WEIGHTS_FILE}, "
        f"or a shipped memory ({shipped})"
    )
