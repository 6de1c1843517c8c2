"""Arrays on disk. A file's name is the hash of all that it depends on, so none is ever stale."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import BFloat16

import jaxmem
from jaxmem.backbone import Backbone, hub
from jaxmem.errors import InputError
from jaxmem.files import replacing


def origin(backbone: Backbone) -> dict[str, Any]:
    """What the arrays that a backbone computes depend on, besides their inputs."""
    model = hub.exact_revision(backbone.folder, backbone.revision)
    return {"jaxmem": jaxmem.__version__, "model": model, "dtype": str(backbone.decoder.dtype)}


def cached(
    folder: Path, name: str, inputs: Any, compute: Callable[[], BFloat16[np.ndarray, "..."]]
) -> BFloat16[np.ndarray, "..."]:
    key = name.encode() + b"".join(array.tobytes() for array in jax.tree.leaves(inputs))
    path = folder / f"{hashlib.sha256(key).hexdigest()[:24]}.npy"
    try:
        return np.load(path).view(jnp.bfloat16)
    except (FileNotFoundError, EOFError, ValueError):  # Not there yet, or cut short.
        array = compute()
    try:
        with replacing(path) as scratch:
            np.save(scratch, array.view(np.uint16))
    except OSError as error:
        raise InputError(
            f"cannot cache features in {folder}: {error}. The last checkpoint is intact; "
            "make room, or go on with --config.data.cache_gib=0"
        ) from error
    return array
