"""Reading text files as people really save them."""

import codecs
import os
import re
from pathlib import Path

from jaxmem.errors import InputError
from jaxmem.text.normalizing import TERMINAL_COLOURS

MAX_FILE_BYTES = 256 * 2**20

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # Before UTF-16, whose mark it starts with.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_DOCUMENTS = {b"%PDF-": "a PDF file", b"PK\x03\x04": "a zip archive or an Office file"}
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")


def decode_text(data: bytes, source: str) -> str:
    """UTF-8, UTF-16, UTF-32 or Windows-1252 as text with plain newlines; `source` is for errors."""
    for signature, kind in _DOCUMENTS.items():
        if data.startswith(signature):
            raise InputError(f"{source} is {kind}; save it as plain text first")
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if encoding != "utf-8":
            raise InputError(f"{source} is damaged: byte {error.start} is not {encoding}") from None
        text = _decode_legacy(data, source, error)
    if _CONTROL.search(text):
        raise InputError(f"{source} is a binary file, not text")
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "")
    return TERMINAL_COLOURS.sub("", text).removesuffix("\x1a")  # The end-of-file mark of DOS.


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    even, odd = data[:4096:2], data[1:4096:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > len(high) / 2 and 0 not in low:
            return encoding
    return "utf-8"


def _decode_legacy(data: bytes, source: str, error: UnicodeDecodeError) -> str:
    """Windows-1252, unless the bytes look like damaged UTF-8 or like another script's code page."""
    if _CONTROL.search(data.decode("latin-1")):
        raise InputError(f"{source} is a binary file, not text")
    text = data.decode("cp1252", errors="replace")
    as_utf8 = data.decode(errors="replace")
    damaged_utf8 = len(re.findall(r"[^\x00-\x7f\ufffd]", as_utf8)) >= as_utf8.count("\ufffd")
    if damaged_utf8 or "\ufffd" in text or re.search(rb"[\xa1-\xff]{5}", data):
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}, line {line}: not UTF-8 or Windows-1252; save it as UTF-8")
    return text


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
