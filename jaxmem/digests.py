"""The one hash by which arrays are recognised. Stored files depend on it."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np


def digest(arrays: Mapping[str, np.ndarray], header: Mapping[str, Any]) -> str:
    hashed = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name in sorted(arrays):
        hashed.update(name.encode() + arrays[name].tobytes())
    return hashed.hexdigest()[:16]
