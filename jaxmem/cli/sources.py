"""What a state calls a file, and which of its sources a user means."""

import hashlib
from collections.abc import Iterable
from pathlib import Path, PurePath

from jaxmem.cli.showing import one_printable_line
from jaxmem.errors import InputError, unknown_name
from jaxmem.files import is_url, user_path
from jaxmem.memory import Episode
from jaxmem.memory.episodic.labels import LABEL_BYTES

_MOST_LISTED = 20


def source_of(file: Path, state: Path) -> str:
    """The file's path from the state's folder if it is in there, or else from the root.

    So a file has one name from any working folder, and no two files share one.
    """
    whole, home = file.parent.resolve() / file.name, state.resolve().parent
    name = (whole.relative_to(home) if whole.is_relative_to(home) else whole).as_posix()
    spelled = one_printable_line(name).encode()
    if len(spelled) <= LABEL_BYTES:
        return spelled.decode()
    head = f"{hashlib.sha256(spelled).hexdigest()[:8]}..."
    return head + spelled[len(head) - LABEL_BYTES :].decode(errors="ignore")


def meant_by(name: str, episodes: Iterable[Episode], state: Path) -> str:
    """The one source that `name` stands for: as it is listed, as a path, or as a base name."""
    held = {episode.source for episode in episodes if episode.source}
    meant = held & {name}
    if not is_url(name):
        meant |= held & {source_of(file := user_path(name), state)}
        if not meant and not file.exists():  # One that exists is another file of the same name.
            meant = {source for source in held if PurePath(source).name == name}
    if len(meant) > 1:
        paths = ", ".join(str(state.resolve().parent / source) for source in sorted(meant))
        raise InputError(f"{name!r} could mean several sources; name one of {paths}")
    if not meant:
        hint = unknown_name("source", name, held) if held else "it has no sources"
        hint = hint if len(held) <= _MOST_LISTED else "`jaxmem list` shows its sources"
        raise InputError(f"{state} holds nothing from {name!r}: {hint}")
    return meant.pop()
