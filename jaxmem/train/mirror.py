"""Keeps a bucket like a run's local folder, so that a kill at any moment leaves it resumable."""

import shutil
from pathlib import PurePosixPath

from jaxmem.buckets import Bucket
from jaxmem.errors import InputError

CONFIG, CHECKPOINTS, FEATURES = "config.json", "checkpoints", "features"
_COMMITTED = "commit_success.txt"  # Orbax's mark of a whole checkpoint.


class Mirror:
    def __init__(self, bucket: Bucket) -> None:
        """Replaces the local copy by what the bucket holds, less any checkpoint that is partial."""
        self._bucket = bucket
        if not bucket.has(CONFIG) and bucket.names():
            raise InputError(f"{bucket.url} holds other files; give training a folder of its own")
        for old in bucket.copy.glob("[!.]*"):
            shutil.rmtree(old) if old.is_dir() else old.unlink()
        self._there = set(bucket.names())
        for name in self._there:
            if not _is_checkpoint(name) or _mark_of(name) in self._there:
                bucket.fetch(name)
        self._sent = self._versions()

    def update(self) -> None:
        """A checkpoint's mark goes up last and is deleted first, after newer ones are whole."""
        here = self._versions()
        changed = (name for name in here if here[name] != self._sent.get(name))
        for name in sorted(changed, key=lambda name: (name != CONFIG, _is_mark(name), name)):
            self._bucket.send(name)
            self._there.add(name)
        self._sent = here
        gone = filter(_is_checkpoint, self._there - here.keys())
        for name in sorted(gone, key=_is_mark, reverse=True):
            self._bucket.remove(name)
            self._there.remove(name)

    def _versions(self) -> dict[str, tuple[int, int]]:
        copy = self._bucket.copy
        tops = (top for top in copy.glob("[!.]*") if top.name != FEATURES)
        files = (path for top in tops for path in (top, *top.rglob("*")) if path.is_file())
        return {
            file.relative_to(copy).as_posix(): (file.stat().st_mtime_ns, file.stat().st_size)
            for file in files
        }


def _is_checkpoint(name: str) -> bool:
    return name.startswith(f"{CHECKPOINTS}/")


def _mark_of(name: str) -> str:
    return "/".join((*PurePosixPath(name).parts[:2], _COMMITTED))


def _is_mark(name: str) -> bool:
    return _is_checkpoint(name) and name == _mark_of(name)
