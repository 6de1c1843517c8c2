"""Fetches a file or a zipped folder, so that it is there whole or not at all."""

import http.client
import logging
import os
import shutil
import tempfile
import urllib.request
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tqdm import tqdm

from jaxmem.errors import InputError
from jaxmem.files import replacing

_TIMEOUT_SECONDS = 30


class Download(NamedTuple):
    """`target` is the file's path in its data set's folder, or the folder to take from a zip."""

    url: str
    target: str

    @property
    def is_archive(self) -> bool:
        return self.url.endswith(".zip")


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
        target = folder / download.target
        try:
            if download.is_archive:
                _fetch_folder(download.url, target)
            else:
                with replacing(target) as scratch:
                    _save(download.url, scratch)
        except (OSError, http.client.HTTPException, zipfile.BadZipFile, zlib.error) as error:
            by_hand = advice(missing, folder)
            raise InputError(f"cannot fetch {download.target} ({error}); {by_hand}") from error


def _missing(downloads: Sequence[Download], folder: Path) -> list[Download]:
    return [each for each in downloads if not (folder / each.target).exists()]


def _save(url: str, path: Path) -> None:
    with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response, path.open("wb") as file:
        if response.headers.get_content_type() == "text/html":  # A proxy's page, most likely.
            raise OSError("the server sent a web page")
        with tqdm.wrapattr(response, "read", response.length, delay=1) as counted:
            shutil.copyfileobj(counted, file)
        if response.length:
            raise OSError(f"the connection closed with {response.length:,} bytes to go")


def _fetch_folder(url: str, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent.parent, prefix=".fetching") as scratch:
        _save(url, packed := Path(scratch, "archive.zip"))
        with zipfile.ZipFile(packed) as archive:
            names = [n for n in archive.namelist() if target.name in PurePosixPath(n).parts[:2]]
            archive.extractall(scratch, names)
        found = [*Path(scratch).glob(target.name), *Path(scratch).glob(f"*/{target.name}")]
        if not found:
            raise OSError(f"the archive has no folder {target.name}")
        shutil.move(found[0], target)
