"""Reading text files as people really save them."""

import os
import re
from pathlib import Path

from jaxmem.errors import InputError
from jaxmem.text.normalizing import TERMINAL_COLOURS

MAX_FILE_BYTES = 256 * 2**20


def decode_text(data: bytes, source: str) -> str:
    """`data` as text with plain newlines, in whatever encoding it has; `source` is for errors."""
    import chardet

    data = re.sub(TERMINAL_COLOURS.pattern.encode(), b"", data)  # Or a log passes for binary.
    found = chardet.detect(data, max_bytes=len(data) + 1, prefer_superset=True)
    if not (encoding := found["encoding"]):
        raise InputError(f"{source} is a binary file ({found['mime_type']}), not text")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}, line {line}: damaged {encoding}; save it as UTF-8") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "")
    return text.removesuffix("\x1a")  # The end-of-file mark of DOS.


def read_bytes(path: str | os.PathLike[str], max_bytes: int = MAX_FILE_BYTES) -> bytes:
    try:
        with Path(path).open("rb") as file:
            too_big = os.fstat(file.fileno()).st_size > max_bytes
            data = b"" if too_big else file.read(max_bytes + 1)  # A pipe has no size.
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if too_big or len(data) > max_bytes:
        raise InputError(f"{path} is over the limit of {max_bytes / 2**20:g} MiB; split it")
    return data


def read_text(path: str | os.PathLike[str], max_bytes: int = MAX_FILE_BYTES) -> str:
    """The text of a file; see `decode_text`."""
    return decode_text(read_bytes(path, max_bytes), str(path))
