"""Everyday questions, each asked at the end of a long chat that a language model wrote and marked.

usage: python -m benchmarks.quality.everyday --out=DIR [--memory=MEMORY | --peer_threshold=N]

Writes DIR/everyday.json. It keeps no single reply, so that nobody can tune on one. A reply is right
if it has a word F1 of a half or more, and every number of the answer.
"""

import collections
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from absl import flags

from benchmarks import command, record
from benchmarks.peers import extractive
from jaxmem.data import Fact, Stream
from jaxmem.data.synthetic import marked_chats
from jaxmem.evaluate.statistics import share_interval
from jaxmem.memory import EpisodicMemory
from jaxmem.text.words import UNKNOWN, words

SURE = 0.8
KINDS = {"updated": "Changed", "ended": "Ended", "absent": "Never said"}
ROWS = ("All", "Said once", *KINDS.values(), "When", "An earlier value", "On held-out topics")
WHEN_SURE = f"Replies with a confidence over {SURE}"


def is_right(reply: str, fact: Fact) -> bool:
    def matches(answer: str) -> bool:
        said, wanted = (collections.Counter(words(each)) for each in (reply, answer))
        has_numbers = all(word in said for word in wanted if word[0].isdigit())
        return has_numbers and 4 * (said & wanted).total() >= (said + wanted).total()

    if UNKNOWN in (reply, fact.answer):
        return reply == fact.answer
    return any(map(matches, (fact.answer, *fact.other_answers)))


def rows_of(fact: Fact) -> Iterator[str]:
    """A key that starts with `x_` is on a topic that no training chat has."""
    yield "All"
    if (key := fact.tags[0]).startswith("x_"):
        yield "On held-out topics"
    if fact.answer != UNKNOWN and key.removeprefix("x_").startswith("then_"):
        yield "An earlier value"
    else:
        yield KINDS.get(fact.kind, "When" if key.endswith("_when") else "Said once")


def figures(
    streams: Sequence[Stream], replies: Sequence[Sequence[tuple[str, float]]]
) -> record.Figures:
    """`replies` has a text and a confidence for each question of each stream."""
    marks = collections.defaultdict(list)
    for stream, own in zip(streams, replies, strict=True):
        for fact, (reply, confidence) in zip(_facts(stream), own, strict=True):
            for row in (*rows_of(fact), *[WHEN_SURE] * (confidence > SURE and reply != UNKNOWN)):
                marks[row].append(is_right(reply, fact))
    return {
        row: {
            "Score": [statistics.fmean(right), *share_interval(right, range(len(right)))],
            "Questions": len(right),
        }
        for row in (*ROWS, WHEN_SURE)
        if (right := marks[row])
    }


def _facts(stream: Stream) -> list[Fact]:
    return [fact for chunk in stream.chunks for fact in chunk.facts]


def define_flags() -> None:
    flags.DEFINE_string("memory", "episodic", "A name or a folder.")
    flags.DEFINE_float("peer_threshold", None, "Score the peer, with natural_text's threshold.")
    flags.DEFINE_enum("split", "test", ["test", "validation"], "Tune on validation only.")
    command.define_dtype()


def run(given: flags.FlagValues, out: Path) -> None:
    is_test, folder = given.split == "test", Path(__file__).parent / "chats"
    chats = marked_chats.read_chats(folder) if is_test else marked_chats.chats_of("validation")
    streams, replies = [marked_chats.whole_stream(chat) for chat in chats], []
    is_peer = given.peer_threshold is not None
    peer = extractive.reader(given.peer_threshold) if is_peer else None
    memory = None if is_peer else EpisodicMemory.load(given.memory, dtype=given.dtype)
    for stream in streams:
        texts, questions = [x.text for x in stream.chunks], [x.question for x in _facts(stream)]
        if memory:
            states = [memory.write_chunks(memory.empty(), texts)] * len(questions)
            replies.append([(x.text, x.confidence) for x in memory.answer(states, questions)])
        else:
            states = [peer.write(peer.empty(), texts)] * len(questions)
            replies.append([(text, 0.0) for text in peer.answer(states, questions, 32)])
    record.save(out / "everyday.json", figures=(found := figures(streams, replies)))
    print(record.table(found, {"Score": ".1%"}))


if __name__ == "__main__":
    command.main(define_flags, run)
