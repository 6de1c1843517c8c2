"""Finds a model's files, on disk or on the Hugging Face hub, and reads its safetensors."""

import contextlib
import dataclasses
import functools
import hashlib
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import huggingface_hub
import huggingface_hub.constants
import huggingface_hub.errors
import ml_dtypes  # noqa: F401  (Importing it teaches NumPy bfloat16, which safetensors needs.)
import numpy as np
import safetensors

from jaxmem.errors import InputError
from jaxmem.files import hash_files, read_json, user_path

logger = logging.getLogger(__name__)

_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_SMALL_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    _INDEX,
)
_SAMPLES, _SAMPLE_BYTES = 64, 4096


class FetchError(InputError):
    """The hub did not give a model's files."""


@dataclasses.dataclass(frozen=True)
class ModelFiles:
    name: str  # The hub name as given, or the absolute path of a folder.
    folder: Path
    revision: str  # The hub commit, or a fingerprint of the folder's content.


def resolve(
    model: str | os.PathLike[str],
    *,
    revision: str | None = None,
    extra_files: tuple[str, ...] = (),
    check: Callable[[Path], object] = lambda folder: None,
) -> ModelFiles:
    """The files of a folder or a hub model. Once fetched, it is used without the network.

    Args:
        model: a folder, or else a name on the hub.
        revision: a commit, branch or tag on the hub. A folder has none.
        extra_files: patterns to fetch besides the configs, the tokenizer and the weights.
        check: called on the folder before weights are fetched, to refuse a model early.
    """
    name = os.fspath(model)
    folder = user_path(name)
    if name and folder.is_dir():
        check(folder)
        return ModelFiles(str(folder.resolve()), folder.resolve(), _fingerprint(folder))
    if not name or folder.is_file() or name.startswith(("/", ".", "~")) or name.count("/") > 1:
        raise InputError(f"the model {name!r} is neither a folder nor a Hugging Face name")
    folder = _download(name, [*_SMALL_FILES, *extra_files], revision)
    check(folder)
    if missing := [file for file in _weight_names(folder) if not (folder / file).is_file()]:
        logger.info("Fetching the weights of %s", name)
        _download(name, missing, revision=folder.name)
    return ModelFiles(name, folder, folder.name)


def exact_revision(folder: Path, revision: str) -> str:
    """What to key a cache by: a folder's quick fingerprint could miss a light fine-tuning."""
    if revision == folder.name:  # A commit on the hub.
        return revision
    patterns = ("config.json", "tokenizer.json", "*.safetensors")
    return hash_files(path for glob in patterns for path in sorted(folder.glob(glob)))


def config_folder(model: str) -> Path:
    """A folder with the model's config.json. Nothing else is fetched."""
    if (folder := user_path(model)).is_dir():
        return folder
    return _download(model, ["config.json"])


class Tensors(Mapping[str, np.ndarray]):
    """The tensors of a folder's safetensors, single or sharded, each read when it is asked for."""

    def __init__(self, folder: Path, rename: Callable[[str], str | None] = str) -> None:
        """`rename` gives the name that a stored tensor goes by, or None to leave it out."""
        self._files: dict[str, tuple[Any, str]] = {}
        self.stamps: list[tuple[object, ...]] = []  # They differ once a file has been written to.
        for path in _weight_files(folder):
            stat = path.stat()
            self.stamps.append(
                (str(path), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
            )
            try:
                # A mapped file would stay resident beside the weights that were read from it.
                file = safetensors.safe_open(path, "np", backend="pread")
            except safetensors.SafetensorError as error:
                raise InputError(f"{path} is damaged or incomplete: {error}") from error
            names = {new: (file, old) for old in file.keys() if (new := rename(old))}  # noqa: SIM118
            if twice := self._files.keys() & names:
                raise InputError(f"{folder} holds the tensor {min(twice)} in two files")
            self._files |= names

    def __getitem__(self, name: str) -> np.ndarray:
        file, stored = self._files[name]
        return file.get_tensor(stored)

    def first_rows(self, name: str, count: int) -> np.ndarray:
        file, stored = self._files[name]
        part = file.get_slice(stored)
        return part[: min(count, part.get_shape()[0])]

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def read_object(path: Path, *, optional: bool = False) -> dict[str, Any]:
    """The JSON object in a file; an empty one if the file is `optional` and absent."""
    if optional and not path.exists():
        return {}
    value = read_json(path)
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold a JSON object")
    return value


def _weight_names(folder: Path) -> list[str]:
    if (folder / _WEIGHTS).exists() or not (folder / _INDEX).exists():
        return [_WEIGHTS]
    shards = read_object(folder / _INDEX).get("weight_map")
    if not isinstance(shards, dict) or not all(
        isinstance(name, str) and name == Path(name).name for name in shards.values()
    ):
        raise InputError(f"{folder / _INDEX} needs a weight_map that names files beside it")
    return sorted(set(shards.values()))


def _weight_files(folder: Path) -> list[Path]:
    paths = [folder / name for name in _weight_names(folder)]
    for path in paths:
        if not path.is_file():
            raise InputError(f"{folder} has no {path.name}; weights must be in safetensors")
    return paths


def _fingerprint(folder: Path) -> str:
    """Hashes the config and evenly spaced samples of the weights: quick, and kept by a copy."""
    digest = hashlib.sha256(repr(sorted(read_object(folder / "config.json").items())).encode())
    for path in _weight_files(folder):
        size = path.stat().st_size
        with path.open("rb") as file:
            for sample in range(_SAMPLES):
                file.seek(sample * size // _SAMPLES)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:40]


def _download(name: str, patterns: list[str], revision: str | None = None) -> Path:
    snapshot = functools.partial(huggingface_hub.snapshot_download, name, allow_patterns=patterns)
    with contextlib.suppress(
        OSError, ValueError, huggingface_hub.errors.CachedRepoTreeNotFoundError
    ):
        # Only with its list of files can a cached copy be known to be whole.
        huggingface_hub.get_cached_repo_tree(name, revision=revision)
        return Path(snapshot(revision=revision, local_files_only=True))
    try:
        # Ask with a time limit first: a download would try for minutes.
        timeout = huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT
        if huggingface_hub.HfApi().model_info(name, timeout=timeout).sha == revision:
            huggingface_hub.hf_hub_download(name, "config.json")  # The cache learns the bare name.
        # A mirror may announce a newer commit than it serves. A file says which it does serve.
        config = huggingface_hub.hf_hub_download(name, "config.json", revision=revision)
        return Path(snapshot(revision=Path(config).parent.name))
    except Exception as error:  # The hub's client lets its HTTP library's own errors through.
        message = f"cannot fetch the model {name!r}: {_cause(error)}"
        try:
            folder = Path(snapshot(revision=revision, local_files_only=True))
        except (OSError, ValueError):
            raise FetchError(message) from error
    logger.warning("%s. Using the cached copy, which may lack some settings.", message)
    return folder


def _cause(error: BaseException) -> str:
    """One line on why a download failed. The client's own messages run to a paragraph."""
    if isinstance(error, huggingface_hub.errors.LocalEntryNotFoundError):
        error = error.__cause__ or error
    if isinstance(error, huggingface_hub.errors.HFValidationError):
        return "it is neither a folder nor a valid Hugging Face name"
    if isinstance(error, huggingface_hub.errors.OfflineModeIsEnabled):
        return "it is not in the cache, and HF_HUB_OFFLINE is set"
    if isinstance(error, huggingface_hub.errors.HfHubHTTPError):
        status = error.response.status_code
        if status in (401, 403, 404):
            return (
                f"it is not a folder, and the hub answered {status}; "
                "check the name, and set HF_TOKEN for a private or gated model"
            )
        return f"the hub answered {status}; try again later"
    detail = str(error).strip().partition("\n")[0]
    if isinstance(error, OSError):
        return detail
    return f"the hub cannot be reached ({type(error).__name__}: {detail})"
