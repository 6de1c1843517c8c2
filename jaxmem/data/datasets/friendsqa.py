"""FriendsQA: ten scenes to a stream, with each question placed at its first answer."""

import re
from collections.abc import Sequence
from pathlib import Path

from jaxmem.data.datasets.dataset import Entry, Loaded, Notes
from jaxmem.data.datasets.download import Download, locate
from jaxmem.data.datasets.passages import Cited, Passage, entry_of, fact_of
from jaxmem.data.formats.records import Record, read_record
from jaxmem.text.normalizing import one_line

CREDIT = "FriendsQA, Yang and Choi (2019), Apache-2.0; its text is television transcripts"
_COMMIT = "9ce6c98a6acf13c87d96b6811e4409b5de43bdfe"
_FILE = Download(
    f"https://github.com/emorynlp/FriendsQA/raw/{_COMMIT}/dat/friendsqa_dev.json",
    "friendsqa_dev.json",
    "3a85d3fcb175589ffd050fb4bf431da77a6e12589c8ec03f1d54060ce33ec703",
)
_SCENES = 10
_QUOTED = re.compile(r'" ([^"]*?) "')
_ADDED_SPACE = re.compile(
    r"""
      [ ] (?= [,.!?;:%)\]}]+ (?!\w) | (?: ['\u2019](?:s|m|d|re|ve|ll) | n['\u2019]t ) \b )
    | (?<= [(\[{$] ) [ ]
    | (?<= \bgon | \bwan ) [ ] (?= na\b )
    | (?<= \bgot ) [ ] (?= ta\b )
    """,
    re.VERBOSE | re.IGNORECASE,
)


def downloads() -> list[Download]:
    return [_FILE]


def load(path: Path, chunk_words: int, notes: Notes) -> Loaded:
    items = read_record(path := locate(path, _FILE.target)).children("data")
    scenes = [(item.text("title"), x) for item in items for x in item.children("paragraphs")]
    groups = (scenes[start : start + _SCENES] for start in range(0, len(scenes), _SCENES))
    entries = [_entry(group, chunk_words, notes) for group in groups]
    return Loaded([entry for entry in entries if entry.categories], {"file": path.name})


def detokenize(text: str) -> str:
    """Removes the spaces that a tokenizer added. Those around a hyphen, maybe a dash, stay."""
    return _ADDED_SPACE.sub("", _QUOTED.sub(r'"\1"', text))


def _entry(scenes: Sequence[tuple[str, Record]], chunk_words: int, notes: Notes) -> Entry:
    passages: list[Passage] = []
    questions = []
    for _, scene in scenes:
        key = "utterances" if "utterances" in scene.fields else "utterances:"  # As published.
        turns = list(map(_turn, scene.children(key)))
        if not any(turn.text for turn in turns):
            raise scene.error(f"{key!r} has no text")
        uids = [utterance.position("uid") for utterance in scene.children(key)]
        for asked in scene.children("qas"):
            if not (answers := [_answer(x, turns, uids) for x in asked.children("answers")]):
                raise asked.error("'answers' is empty")
            question = detokenize(one_line(asked.filled("question")))
            fact = fact_of(asked.filled("id"), question, [text for text, *_ in answers])
            _, turn, span = answers[0]
            notes["answers_not_at_their_start"] += span is None
            questions.append(Cited(fact, [len(passages) + turn], span))
        passages += (Passage(detokenize(text), heading) for text, heading in turns)
    return entry_of(f"{scenes[0][0]} to {scenes[-1][0]}", passages, questions, chunk_words)


def _turn(utterance: Record) -> Passage:
    """A stage direction has no speaker."""
    names = [{"#ALL#": "All"}.get(x, x) for x in utterance.texts("speakers") if x != "#NOTE#"]
    heading = one_line(f"{' and '.join(names)}:") if names else ""
    return Passage(one_line(utterance.text("utterance")), heading)


def _answer(
    answer: Record, turns: Sequence[Passage], uids: list[int | None]
) -> tuple[str, int, tuple[int, int] | None]:
    """Its text as the stream spells it, its turn, and its span if it is where the file says."""
    if (uid := answer.position("utterance_id")) is None or uid not in uids:
        raise answer.error(f"no utterance has the uid {answer.text('utterance_id')!r:.60}")
    text, turn = one_line(answer.filled("answer_text")), uids.index(uid)
    line, heading = turns[turn]
    if answer.fields.get("is_speaker") is True and text in heading:
        start = heading.index(text) - len(heading) - 1
        return text, turn, (start, start + len(text))
    start = sum(len(word) + 1 for word in line.split()[: answer.position("inner_start")])
    if not line.startswith(text, start):
        return detokenize(text), turn, None
    # Only spaces are removed, so the other characters are counted.
    kept = [at for at, character in enumerate(detokenize(line)) if character != " "]
    first, stop = (at - line.count(" ", 0, at) for at in (start, start + len(text)))
    start, end = kept[first], kept[stop - 1] + 1
    return detokenize(line)[start:end], turn, (start, end)
