"""Users' text, episodes and answers, as people and programs are shown them."""

import dataclasses
import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxmem.memory import Answer, Episode

# Controls but for tab and newline, the marks that reorder a line, and halves of characters.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with whatever a terminal would obey spelled out, as in `\\x1b`."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_printable_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")


def episode_line(episode: "Episode") -> str:
    """A file under the working folder is named from there."""
    source = (episode.source or "").removeprefix(f"{Path.cwd().as_posix()}/")
    labels = ", ".join(filter(None, (source, episode.time, episode.speaker)))
    text = f"{episode.text} (in reply to: {episode.reply_to})" if episode.reply_to else episode.text
    return one_printable_line(f"[{episode.id}] {labels}{': ' * bool(labels)}{text}")


def print_episodes(episodes: Sequence["Episode"], as_json: bool) -> None:
    if as_json:
        print(json.dumps([dataclasses.asdict(episode) for episode in episodes]))
    else:
        for episode in episodes:
            print(episode_line(episode))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def fullness(occupancy: float | None) -> str:
    return "" if occupancy is None else f", which is {math.floor(100 * occupancy)}% full"


def answer_record(answer: "Answer") -> dict[str, Any]:
    return {
        "answer": answer.text,
        "confidence": answer.confidence,
        "episodes": [dataclasses.asdict(each) for each in answer.episodes],
    }
