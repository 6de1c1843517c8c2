"""From a file to its text. Headings, lists and tables become Markdown, which `outline` reads."""

import collections
import contextlib
import csv
import datetime
import email
import email.policy
import io
import itertools
import logging
import os
import re
import zipfile
from collections.abc import Iterator
from email.message import MIMEPart
from pathlib import Path
from typing import NamedTuple, cast

from jaxmem.errors import InputError
from jaxmem.text import tables
from jaxmem.text.decoding import MAX_FILE_BYTES, decode_text, read_bytes
from jaxmem.text.normalizing import one_line

__all__ = ["read_document"]

logger = logging.getLogger(__name__)

_AUTHOR_CHARACTERS = 40  # At most 160 bytes, which a state's label may take.
_BROKEN_WORD = re.compile(r"(?<=[a-z])-\n(?=[a-z])")
_OLE = b"\xd0\xcf\x11\xe0"  # How Word stores a .doc, and a .docx that has a password.


class Document(NamedTuple):
    """Only a mail has an author and a time."""

    text: str
    author: str | None = None
    time: datetime.datetime | None = None


def read_document(path: str | os.PathLike[str]) -> Document:
    """Reads a file as its suffix says. One that is not among `SUFFIXES` is plain text."""
    data, name = read_bytes(path), str(path)
    if not data:
        return Document("")
    return _READERS.get(Path(path).suffix.lower(), _plain)(data, name)


def _plain(data: bytes, name: str) -> Document:
    return Document(decode_text(data, name))


def _html(data: bytes, name: str) -> Document:
    return Document(_markdown(decode_text(data, name), name))


def _markdown(html: str, name: str) -> str:
    with _parsing(name):
        from jaxmem.text.html import to_markdown

        return to_markdown(html)


def _docx(data: bytes, name: str) -> Document:
    if data.startswith(_OLE):
        raise InputError(f"{name} is encrypted, or an old .doc; save it as .docx with no password")
    with _parsing(name):
        import mammoth

        members = zipfile.ZipFile(io.BytesIO(data)).infolist()
        if sum(each.file_size for each in members) > MAX_FILE_BYTES:
            raise InputError(f"{name} unpacks to over {MAX_FILE_BYTES >> 20} MiB; split it")
        html = mammoth.convert_to_html(
            io.BytesIO(data), style_map="p[style-name='Title'] => h1", convert_image=lambda _: []
        ).value
    return Document(_markdown(html, name))


def _pdf(data: bytes, name: str) -> Document:
    with _parsing(name):
        import pypdf

        reader = pypdf.PdfReader(io.BytesIO(data))
        if reader.is_encrypted and not reader.decrypt(""):
            raise InputError(f"{name} is encrypted; save a copy with no password")
        pages = [page.extract_text().strip() for page in reader.pages]
    if not any(pages):
        raise InputError(f"{name} has no text; if it is a scan, run OCR on it first")
    if blank := [str(number) for number, page in enumerate(pages, 1) if not page]:
        logger.warning("%r has no text on page %.80s: a scan needs OCR.", name, ", ".join(blank))
    return Document(_BROKEN_WORD.sub("", "\n".join(filter(None, pages))))


def _mail(data: bytes, name: str) -> Document:
    with _parsing(name):
        data = data.removeprefix(b"\xef\xbb\xbf").lstrip()
        message = email.message_from_bytes(data, policy=email.policy.default)
        if not (senders := getattr(message["From"], "addresses", None)):
            raise InputError(f"{name} is damaged, or is no mail: it has no From line")
        author = _printable(senders[0].display_name or senders[0].addr_spec)[:_AUTHOR_CHARACTERS]
        time = getattr(message["Date"], "datetime", None)
        return Document(_mail_text(message, name), author.strip() or None, time)


def _mail_text(message: MIMEPart, name: str) -> str:
    fields = (field for field in ("From", "To", "Cc", "Date", "Subject") if message[field])
    header = "\n".join(f"{field}: {_printable(message[field])}" for field in fields)
    return "\n\n".join([header, *_bodies(message, name)])


def _bodies(part: MIMEPart, name: str) -> Iterator[str]:
    """A mail's text may be in several parts, with pictures or other mails between them."""
    kind = part.get_content_type()
    if kind in ("multipart/encrypted", "application/pkcs7-mime", "application/x-pkcs7-mime"):
        raise InputError(f"{name} is encrypted; save a decrypted copy")
    if part.get_content_maintype() == "multipart" and part.defects:
        raise InputError(f"{name} is damaged or cut short")
    if kind == "multipart/alternative":
        versions = (list(_bodies(each, name)) for each in part.iter_parts())  # Plainest first.
        yield from next((texts for texts in versions if "".join(texts).strip()), [])
    elif part.get_content_maintype() == "multipart":
        for each in part.iter_parts():
            yield from _bodies(each, name)
    elif kind == "message/rfc822":
        yield f"Begin forwarded message:\n{_mail_text(part.get_content(), name)}"
    elif kind in ("text/plain", "text/html") and not part.is_attachment():
        if part.get_content_charset("us-ascii") == "us-ascii":  # Which is to say, undeclared.
            text = decode_text(cast(bytes, part.get_payload(decode=True)), name)
        else:
            text = part.get_content().replace("\r\n", "\n")
        yield _markdown(text, name) if kind == "text/html" else text
    elif part.is_attachment():
        logger.warning("%r has the attachment %r, which is not read.", name, part.get_filename())


def _printable(field: str) -> str:
    return "".join(filter(str.isprintable, one_line(field)))


def _table(data: bytes, name: str) -> Document:
    """Lines above the header, such as a title, stay lines."""
    text = re.sub(r"\Asep=.\n", "", decode_text(data, name))  # Excel's hint.
    mark = max(tables.DELIMITERS, key=lambda mark: _evenness(text, mark))
    reader = csv.reader(
        io.StringIO(text), delimiter=mark, skipinitialspace=True, strict=mark != "\t"
    )
    try:
        rows = {reader.line_num: row for row in map(_trimmed, reader) if row}  # noqa: B035
    except csv.Error as error:
        raise InputError(f"{name}, line {reader.line_num}: not valid CSV ({error})") from None
    widths = collections.Counter(len(row) for row in rows.values() if len(row) > 1)
    if not widths:
        return Document(text)
    usual = widths.most_common(1)[0][0]

    def is_title(row: list[str]) -> bool:
        lacks_a_name = len(row) == usual - 1 > 1 and all(row) and tables.names_columns(row)
        return len(row) < usual and not lacks_a_name

    first = next(line for line, row in rows.items() if not is_title(row))
    title = [" ".join(row) for line, row in rows.items() if line < first]
    header = rows.pop(first) if tables.names_columns(rows[first]) and max(rows) > first else []
    body = {line: row for line, row in rows.items() if line >= first and row != header}
    if header and (line := next((n for n, row in body.items() if len(row) > len(header)), 0)):
        raise InputError(
            f"{name}, line {line}: {len(body[line])} cells, where the header names {len(header)}; "
            f"name each column, and put a cell that holds {mark!r} in quotes"
        )
    return Document("\n\n".join([*title, tables.as_markdown(header, list(body.values()))]))


def _evenness(text: str, mark: str) -> int:
    """How many of the first lines `mark` divides into the same number of cells."""
    unquoted = re.sub(r'"[^"]*"', "", text[:20_000]).splitlines()
    counts = collections.Counter(line.count(mark) for line in unquoted if mark in line)
    return max(counts.values(), default=0)


def _trimmed(row: list[str]) -> list[str]:
    return list(itertools.dropwhile(lambda cell: not cell, map(str.strip, row[::-1])))[::-1]


@contextlib.contextmanager
def _parsing(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        raise InputError(f"reading {name} needs the `documents` extra of jaxmem") from error
    except Exception as error:  # On a damaged file, these libraries raise errors of every kind.
        cause = f"{type(error).__name__}: {error}"
        raise InputError(
            f"{name} is damaged, or is not what its suffix says ({cause:.120})"
        ) from error


_READERS = {
    **dict.fromkeys((".txt", ".md", ".markdown", ".rst", ".log"), _plain),
    **dict.fromkeys((".csv", ".tsv"), _table),
    **dict.fromkeys((".html", ".htm"), _html),
    ".pdf": _pdf,
    ".docx": _docx,
    ".eml": _mail,
}
SUFFIXES = frozenset(_READERS)
"""What to look for in a folder."""
