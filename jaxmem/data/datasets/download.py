"""Finds a data set's files, and fetches them so that each is there whole or not at all."""

import logging
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxmem.errors import InputError
from jaxmem.files import cache_dir, replacing, user_path

_RETRIES = 3


class Download(NamedTuple):
    """A published file.

    Attributes:
        target: Its path in its data set's folder, or the folder to take from a zip.
        sha256: None where the bytes may change, as on a branch, or are not known.
    """

    url: str
    target: str
    sha256: str | None = None

    @property
    def is_archive(self) -> bool:
        return self.url.endswith(".zip")


def data_dir() -> Path:
    """The folder with a subfolder for each data set: `JAXMEM_DATA`, or one in the cache."""
    return user_path(os.environ.get("JAXMEM_DATA") or cache_dir() / "data")


def hub_url(path: str) -> str:
    return f"{os.environ.get('HF_ENDPOINT', 'https://huggingface.co').rstrip('/')}/datasets/{path}"


def locate(path: Path, *names: str, any_name: bool = True) -> Path:
    """`path` if it is a file, or else the one file below it that has one of `names`, or a .gz.

    Args:
        any_name: Failing that, take the only file of that type.
    """
    if not path.is_dir():
        return path
    suffix = Path(names[0]).suffix
    found = sorted(file for gz in ("", ".gz") for file in path.rglob(f"[!.]*{suffix}{gz}"))
    files = [file for file in found if file.name.removesuffix(".gz") in names]
    if not (files := files or (found if any_name else [])):
        raise FileNotFoundError(f"{path} has no {names[0]}")
    if len(files) > 1:
        raise InputError(f"{path} holds both {files[0].name} and {files[1].name}; choose one")
    return files[0]


def advice(downloads: Sequence[Download], folder: Path) -> str:
    """How to do by hand those of `downloads` that `folder` lacks."""
    first, *rest = _missing(downloads, folder) or downloads
    action = f"unpack its folder {first.target} as" if first.is_archive else "save it as"
    others = f", and likewise {len(rest)} more" if rest else ""
    return f"download {first.url} and {action} {folder / first.target}{others}"


def fetch(downloads: Sequence[Download], folder: Path, credit: str) -> None:
    """Does those of `downloads` that `folder` lacks."""
    missing = _missing(downloads, folder)
    if missing and os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        raise InputError(f"HF_HUB_OFFLINE is set, so nothing is fetched; {advice(missing, folder)}")
    if missing:
        logging.getLogger(__name__).info("Fetching %s, into %s", credit, folder)
    for download in missing:
        try:
            _fetch(download, folder)
        except (OSError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            by_hand = advice(missing, folder)
            raise InputError(f"cannot fetch {download.target} ({error}); {by_hand}") from error


def _missing(downloads: Sequence[Download], folder: Path) -> list[Download]:
    return [each for each in downloads if not (folder / each.target).exists()]


def _fetch(download: Download, folder: Path) -> None:
    import pooch

    url, name, sha256 = download
    folder.mkdir(parents=True, exist_ok=True)
    # Beside the folder, so that a loader never finds what a killed download left.
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".fetching") as scratch:
        store = pooch.Pooch(
            scratch, "", {"file": sha256}, urls={"file": url}, retry_if_failed=_RETRIES
        )
        http = pooch.HTTPDownloader(True, 2**16, hooks={"response": _refuse_web_page})
        file = store.fetch("file", downloader=http)
        if not download.is_archive:
            with replacing(folder / name) as whole:
                shutil.move(file, whole)
            return
        with zipfile.ZipFile(file) as archive:
            archive.extractall(scratch, [x for x in archive.namelist() if name in x.split("/")[:2]])
        if not (found := [*Path(scratch).glob(name), *Path(scratch).glob(f"*/{name}")]):
            raise OSError(f"the archive has no folder {name}")
        shutil.move(found[0], folder / name)


def _refuse_web_page(response: Any, **_: Any) -> None:
    """Without a checksum, a proxy's login page would be kept as the data."""
    if response.status_code == 200 and "text/html" in response.headers.get("content-type", ""):
        raise OSError("the server sent a web page")
