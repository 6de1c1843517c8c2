"""Where a memory's weights are, and the backbone that they belong to."""

import logging
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from jaxmem.backbone import Backbone, load_backbone
from jaxmem.backbone.hub import FetchError
from jaxmem.buckets import Bucket, is_bucket
from jaxmem.errors import InputError
from jaxmem.files import user_path
from jaxmem.memory import storage

logger = logging.getLogger(__name__)

WEIGHTS_FILE = "memory.safetensors"
_SHIPPED = Path(__file__).parent / "shipped"

# For files that record only a sample's digest, as `smollm2-135m` does: that of all the weights,
# by the hub commit that they record too.
_FULL_DIGESTS = {"12fd25f77366fa6b3b4b768ec3050bf629380bac": "797e9f402ea5004f"}

REPLACED = ("f9e5a8013b9b8530", "3648238073c0973e")
"""The fingerprint of 0.1.0's `episodic`, and its backbone's digest. Its states get new keys."""


def find(name_or_path: str | os.PathLike[str]) -> Path:
    """The weights of an exported folder, a training workdir or a shipped memory."""
    if is_bucket(name_or_path):
        return _fetched(Bucket(name_or_path))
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


def _fetched(bucket: Bucket) -> Path:
    for name in (WEIGHTS_FILE, f"memory/{WEIGHTS_FILE}"):
        if bucket.has(name):
            return bucket.fetch(name)
    raise InputError(f"no memory at {bucket.url}: it has no {WEIGHTS_FILE}, nor a finished run")


def for_state(path: Path) -> Path:
    """The shipped memory that wrote a state file, or `episodic` for a new one."""
    fingerprint = storage.load(path, "state")[1]["fingerprint"] if path.exists() else None
    if fingerprint in (None, REPLACED[0]):
        return _SHIPPED / "episodic"
    for file in sorted(_SHIPPED.glob(f"*/{WEIGHTS_FILE}")):
        arrays, _ = storage.load(file, "memory")
        as_loaded = {name: array.astype(np.float32) for name, array in arrays.items()}
        if storage.digest(as_loaded, {}) == fingerprint:
            return file.parent
    raise InputError(f"no shipped memory wrote {path}; give --memory=MEMORY, the one that did")


def backbone_record(backbone: Backbone) -> dict[str, str]:
    return {
        "backbone_revision": backbone.revision,
        "backbone_digest": backbone.digest,
        "backbone_full_digest": backbone.full_digest,
    }


def fetch_backbone(name: str, header: dict[str, Any], **loading: Any) -> Backbone:
    """The model `name`; if it is the one in `header` and on the hub, at the recorded commit."""
    commit = header["backbone_revision"]
    if name != header["config"]["backbone"] or not re.fullmatch("[0-9a-f]{40}", commit):
        return load_backbone(name, **loading)
    try:
        return load_backbone(name, **loading, revision=commit)
    except FetchError:  # A mirror or the cache may have the same weights under another commit.
        backbone = load_backbone(name, **loading)
    logger.warning("Cannot fetch %s at revision %s; trying %s.", name, commit, backbone.revision)
    return backbone


def check_backbone(backbone: Backbone, header: dict[str, Any], path: Path) -> None:
    revision = header["backbone_revision"]
    full = header.get("backbone_full_digest") or _FULL_DIGESTS.get(revision)
    both_known = full and backbone.full_digest
    if backbone.digest != header["backbone_digest"] or (
        both_known and backbone.full_digest != full
    ):
        raise InputError(
            f"{backbone.name} is not the model that {path} was trained on, which is "
            f"{header['config']['backbone']} at revision {revision}"
        )
