"""Writing files so that a crash leaves either the old content or the new."""

import contextlib
import glob
import hashlib
import json
import logging
import os
import re
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxmem.errors import InputError


@contextlib.contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yields a scratch path to write, which takes the place of `path` if the block succeeds.

    A file keeps its mode. A `private` one keeps its owner too, and is made for that owner alone.
    """
    path = path.resolve()  # Write through a symbolic link, not over it.
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    scratch.touch(0o600 if private or path.exists() else 0o666, exist_ok=False)
    try:
        made, old = scratch.stat(), (path if path.exists() else scratch).stat()
        scratch.chmod(0o600)  # A kill leaves it behind, so nobody else may read it.
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if private and (old.st_uid, old.st_gid) != (made.st_uid, made.st_gid):
            try:
                os.chown(scratch, old.st_uid, old.st_gid)
            except PermissionError:
                raise InputError(f"{path} is another user's or group's; work on a copy") from None
        scratch.chmod(old.st_mode)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextlib.contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Waits for other writers of `path`, then deletes the scratch files that killed ones left.

    A read-only file is refused, although replacing it would need only its folder's leave.
    """
    import filelock  # It imports asyncio, which `--help` should not wait for.

    path = path.resolve()
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise InputError(f"{path} is read-only")
    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"))
    try:
        turn = lock.acquire(blocking=False)
    except filelock.Timeout:
        logging.getLogger(__name__).info("Waiting for another writer of %s.", path)
        turn = lock.acquire()
    with turn:
        for scratch in path.parent.glob(f".{'[0-9a-f]' * 8}.{glob.escape(path.name)}"):
            scratch.unlink(missing_ok=True)
        yield


def write_atomically(path: Path, content: str | bytes, *, private: bool = False) -> None:
    with replacing(path, private=private) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error


def hash_files(paths: Iterable[Path]) -> str:
    """A fingerprint of the files' whole content."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def is_url(text: str | os.PathLike[str]) -> bool:
    """With one slash too, since `Path` drops the second."""
    return bool(re.match("[A-Za-z][A-Za-z0-9+]+:/", os.fspath(text)))


def user_path(text: str | os.PathLike[str]) -> Path:
    """A local path with `~` expanded, which a shell does not do in `--flag=~/x`."""
    if is_url(text):
        raise InputError(
            f"{text} is a URL, where a local path is needed. Only the workdir of `jaxmem train` "
            "and a memory may be remote, as gs://BUCKET/FOLDER"
        )
    return Path(os.path.expanduser(text))  # noqa: PTH111  (Path's raises on an unknown user.)


def cache_dir() -> Path:
    """Where jaxmem keeps what it can compute again: `JAXMEM_CACHE`, or the user's cache folder."""
    if chosen := os.environ.get("JAXMEM_CACHE"):
        return user_path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxmem"
