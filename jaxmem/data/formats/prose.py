"""Books and other plain prose."""

import os
import re
from pathlib import Path

from jaxmem.errors import InputError
from jaxmem.text.decoding import read_text
from jaxmem.text.sentences import split_sentences

_GUTENBERG_START = re.compile(r"^\*{3} ?START OF .*$", re.MULTILINE)
_GUTENBERG_END = re.compile(r"^(\*{3} ?END OF |End of (the )?Project Gutenberg)", re.MULTILINE)
_EMPHASIS = re.compile(r"(?<!\w)_+(?=[^\s_])|(?<=[^\s_])_+(?!\w)")


def read_prose(path: str | os.PathLike[str]) -> list[str]:
    """The sentences of a text file, or of a folder's `.txt` files, less Project Gutenberg's own."""
    path = Path(path)
    files = [path]
    if path.is_dir():
        files = sorted(f for f in path.glob("[!.]*") if f.suffix.lower() == ".txt" and f.is_file())
    sentences = []
    for file in files:
        text = _GUTENBERG_START.split(read_text(file), maxsplit=1)[-1]
        text = _GUTENBERG_END.split(text, maxsplit=1)[0]
        sentences += split_sentences(_EMPHASIS.sub("", text))
    if not sentences:
        raise InputError(f"{path} has no text" if files else f"{path} has no .txt files")
    return sentences
