"""The two files of a memory, its weights and a state: safetensors with a checked JSON header."""

import json
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import safetensors
import safetensors.numpy

from jaxmem.digests import digest
from jaxmem.errors import InputError
from jaxmem.files import write_atomically

_VERSIONS = {"memory": (1,), "state": (1, 2)}
# A file may lack this array, which is then zeros. Zeros are never stored, so that such weights
# keep their fingerprint.
_ADDED = "basis.numerals"

Tree = TypeVar("Tree")
Arrays = dict[str, np.ndarray]


def named_arrays(tree: Any) -> Arrays:
    arrays = {leaf_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}
    return {name: x for name, x in arrays.items() if not name.endswith(_ADDED) or x.any()}


def fill(template: Tree, arrays: Arrays, path: Path) -> Tree:
    """`template`, a tree of shapes, with `arrays` in place of its leaves."""
    wanted = {leaf_name(at): (x.shape, x.dtype) for at, x in jax.tree.leaves_with_path(template)}
    arrays = {name: np.zeros(*x) for name, x in wanted.items() if name.endswith(_ADDED)} | arrays
    found = {name: (array.shape, array.dtype) for name, array in arrays.items()}
    for name in sorted(wanted.keys() | found.keys()):
        if wanted.get(name) != found.get(name):
            raise InputError(f"{path}: {name} should be {wanted.get(name)}, not {found.get(name)}")
    return jax.tree.map_with_path(lambda at, _: jax.device_put(arrays[leaf_name(at)]), template)


def save(path: Path, kind: str, arrays: Arrays, header: dict[str, Any]) -> None:
    header = {"kind": kind, "format_version": 1, **header}
    metadata = {"jaxmem": json.dumps({**header, "checksum": digest(arrays, header)})}
    contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    write_atomically(path, safetensors.numpy.save(contiguous, metadata), private=kind == "state")


def load(path: Path, kind: str) -> tuple[Arrays, dict[str, Any]]:
    if not path.is_file():
        raise InputError(f"there is no {kind} file at {path}")
    try:
        path.open("rb").close()  # safetensors reports any failure to open as a missing file.
        with safetensors.safe_open(path, "np") as file:
            header = json.loads((file.metadata() or {}).get("jaxmem", "{}"))
            if not isinstance(header, dict) or header.get("kind") != kind:
                raise InputError(f"{path} is not a jaxmem {kind} file")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (safetensors.SafetensorError, json.JSONDecodeError) as error:
        raise InputError(f"{path} is cut short, damaged or not a {kind} file ({error})") from error
    if header.get("format_version") not in _VERSIONS[kind]:
        raise InputError(
            f"{path} has format version {header.get('format_version')}, and this jaxmem reads "
            f"up to version {_VERSIONS[kind][-1]}; upgrade jaxmem"
        )
    if header.pop("checksum", None) != digest(arrays, header):
        raise InputError(f"{path} is damaged: its checksum does not match")
    return arrays, header


def check_header(header: dict[str, Any], ours: dict[str, Any], path: Path) -> None:
    for key, value in ours.items():
        if header[key] != value:
            advice = "; load the memory with the state_bytes it was made with" * (key == "size")
            raise InputError(
                f"{path} belongs to another memory: its {key} is {header[key]}, not {value}{advice}"
            )


def leaf_name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".").removesuffix(".value")
