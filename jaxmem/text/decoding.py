"""Reading text files as people really save them."""

import os
import re
from pathlib import Path

from jaxmem.errors import InputError
from jaxmem.text.normalizing import TERMINAL_COLOURS

MAX_FILE_BYTES = 256 * 2**20

_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "cp1252"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32"),
)
_DOCUMENTS = {b"%PDF-": "a PDF file", b"PK\x03\x04": "a zip archive or an Office file"}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
# Almost any bytes are valid Windows-1252, but these are another script's, or damaged UTF-8.
_GARBLED = re.compile(rb"[\xa1-\xff]{5}|\xc3[\xa0-\xbf]|\xe2\x80[\x90-\xa6]")


def decode_text(data: bytes, source: str) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252 as text with plain newlines; `source` is for errors."""
    import chardet

    for signature, kind in _DOCUMENTS.items():
        if data.startswith(signature):
            raise InputError(f"{source} is {kind}; save it as plain text first")
    plain = data.replace(b"\x1b", b" ")  # Or a log that is full of colours passes for binary.
    found = chardet.detect(
        plain, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, compat_names=False
    )
    encoding = found["encoding"] or "utf-8"  # It names none for text that starts "GIF89a".
    if _CONTROL.search(data.decode(encoding, errors="replace")):
        raise InputError(f"{source} is a binary file, not text")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise _unreadable(data, source, error.start) from None
    if encoding == "cp1252" and (garbled := _GARBLED.search(data)):
        raise _unreadable(data, source, garbled.start())
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "")
    return TERMINAL_COLOURS.sub("", text).removesuffix("\x1a")  # The end-of-file mark of DOS.


def _unreadable(data: bytes, source: str, at: int) -> InputError:
    line = data.count(b"\n", 0, at) + 1
    return InputError(
        f"{source}, line {line}: not UTF-8, UTF-16 or Windows-1252, or damaged; save it as UTF-8"
    )


def read_text(path: str | os.PathLike[str], max_bytes: int = MAX_FILE_BYTES) -> str:
    """The text of a file; see `decode_text`."""
    try:
        with Path(path).open("rb") as file:
            too_big = os.fstat(file.fileno()).st_size > max_bytes
            data = b"" if too_big else file.read(max_bytes + 1)  # A pipe has no size.
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if too_big or len(data) > max_bytes:
        raise InputError(f"{path} is over the limit of {max_bytes / 2**20:g} MiB; split it")
    return decode_text(data, str(path))
