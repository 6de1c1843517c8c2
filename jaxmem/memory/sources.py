"""Files as texts to write, and the names by which a state knows them."""

import difflib
import hashlib
import logging
import os
import re
from collections.abc import Iterable, Iterator, Set
from pathlib import Path
from typing import Any, NamedTuple

from jaxmem.errors import InputError
from jaxmem.files import is_url, user_path
from jaxmem.text.documents import SUFFIXES, read_document

logger = logging.getLogger(__name__)

_UNFIT = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_MOST_LISTED = 5
_V1_BYTES = 160


class LabelledText(NamedTuple):
    """A text on its way into a state.

    Attributes:
        file: Set if the text is all of its source, so that writing it again gives a new version.
    """

    text: str
    speaker: str | None = None
    time: Any = None
    source: str | None = None
    file: Path | None = None


def read_files(
    paths: Iterable[str | os.PathLike[str]],
    speaker: str | None = None,
    time: Any = None,
    source: str | None = None,
) -> list[LabelledText]:
    """Files, and the documents in folders. A mail gives its author and date, unless you do."""
    texts: dict[str, LabelledText] = {}
    for path in map(user_path, paths):
        found = [(file, read_document(file)) for file in _files(path)]
        # Mails go by date, since what is written last counts as the latest statement.
        found.sort(key=lambda each: each[1].time.timestamp() if each[1].time else float("-inf"))
        for file, (text, author, date) in found:
            is_source = source is None and file.is_file()  # A pipe's name means nothing later.
            texts[source_of(file)] = LabelledText(
                text,
                author if speaker is None else speaker,
                date if time is None else time,
                source_of(file) if is_source else source,
                file if is_source else None,
            )
    return list(texts.values())


def source_of(path: Path) -> str:
    """Its whole path: one name from any working folder and in any state, which no other has."""
    whole = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    return _UNFIT.sub(lambda found: ascii(found[0])[1:-1], whole.as_posix())


def v1_source_of(file: Path, state: Path) -> str:
    """The file's name in a state of format 1: from the state's folder, and of limited length."""
    name = source_of(file).removeprefix(f"{source_of(state.resolve().parent)}/")
    if len(spelled := name.encode()) <= _V1_BYTES:
        return name
    head = f"{hashlib.sha256(spelled).hexdigest()[:8]}..."
    return head + spelled[len(head) - _V1_BYTES :].decode(errors="ignore")


def sources_named(source: str | os.PathLike[str], held: Set[str]) -> Set[str]:
    """Those of `held` that are exactly this name or, for a path, this file or in this folder."""
    is_path = isinstance(source, os.PathLike)
    if found := _at(user_path(source), held) if is_path else held & {source}:
        return found
    name = str(source)
    close = difflib.get_close_matches(Path(name).name, {Path(each).name for each in held}, n=1)
    if likely := sorted(each for each in held if Path(each).name in close):
        hint = f"did you mean {' or '.join(map(repr, likely[:_MOST_LISTED]))}?"
    else:
        hint = "`jaxmem list` shows its sources" if held else "it has no sources"
    raise InputError(f"the state holds nothing from {name!r}: {hint}")


def name_or_path(typed: str, held: Set[str]) -> str | Path:
    """Which of the two a user typed. Text that could be either is refused."""
    files = set() if not typed or is_url(typed) else _at(user_path(typed), held)
    if typed in held and files - {typed}:
        raise InputError(
            f"{typed!r} is both a source's name and the path of another; write ./{typed} for the "
            "path, or give the name from another folder"
        )
    return Path(typed) if files else typed


def _at(path: Path, held: Set[str]) -> Set[str]:
    whole = source_of(path)
    return {each for each in held if f"{each}/".startswith(f"{whole.rstrip('/')}/")}


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    skipped = 0
    for folder, inner, names in os.walk(path, onerror=_raise):
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        # Word keeps a `~$` file beside a document that is open.
        for file in sorted(Path(folder, x) for x in names if not x.startswith((".", "~$"))):
            if file.suffix.lower() in SUFFIXES and file.is_file():
                yield file
            else:
                skipped += 1
    if skipped:
        kinds = " ".join(sorted(SUFFIXES))
        logger.info("Skipped %d in %r: a folder is searched for %s.", skipped, str(path), kinds)


def _raise(error: OSError) -> None:
    raise error
