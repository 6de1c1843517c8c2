"""Draws scenes, interleaves them, and turns their marks into evidence."""

import random
import re
from collections.abc import Iterator

from jaxmem.data.stream import Chunk, Evidence, Fact, Stream
from jaxmem.data.synthetic.everyday import chats, layouts, prose
from jaxmem.data.synthetic.everyday.phrases import table
from jaxmem.data.synthetic.everyday.sampler import ExhaustedError, SceneSampler
from jaxmem.data.synthetic.everyday.scene import CLOSE, OPEN, Passage, Scene, Sentence, unmarked
from jaxmem.data.synthetic.lexicon import load_lexicon

_SPLITS = ("train", "validation")
_QUESTIONS = 29
_MIN_CHUNKS, _MAX_CHUNKS = 25, 38
_WEIGHTS = {
    prose.exact: 10,
    prose.twins: 9,
    prose.denial: 12,
    prose.unasserted: 8,
    prose.update: 9,
    prose.several: 13,
    prose.first_person: 3,
    prose.reference: 6,
    prose.yes_or_no: 16,
    prose.two_hops: 9,
    chats.conversation: 10,
    chats.with_assistant: 2,
    layouts.sections: 4,
    layouts.table_rows: 1,
    layouts.changelog: 1,
    layouts.mail: 2,
    layouts.action_items: 2,
}


def everyday_stream(split: str, seed: int) -> Stream:
    """About 30 questions, whose answers hold once the whole stream has been written."""
    if split not in _SPLITS:
        raise ValueError(f"the split must be one of {_SPLITS}, not {split!r}")
    name = f"everyday-{split}-{seed}"
    t = SceneSampler(random.Random(name), load_lexicon(split))
    scenes = _scenes(t)
    texts: list[str] = []
    places: dict[Sentence, Evidence] = {}
    for passage in _interleaved(t, scenes):
        texts.append(_place(_roughened(t, passage), len(texts), places))
    facts: list[list[Fact]] = [[] for _ in texts]
    asked = set()
    for question in (question for scene in scenes for question in scene.questions):
        evidence = tuple(places[source] for source in question.sources)
        spans = evidence if question.kind == "several" else evidence[-1:]
        answer = question.answer or ", ".join(texts[i][start:end] for i, start, end in spans)
        fact = Fact(question.text, answer, question.kind, evidence=evidence, tags=(question.tag,))
        if question.text not in asked:
            asked.add(question.text)
            facts[max(span.chunk for span in evidence)].append(fact)
    return Stream(name, tuple(map(Chunk, texts, map(tuple, facts))))


def _scenes(t: SceneSampler) -> list[Scene]:
    cases = [case for case, weight in _WEIGHTS.items() for _ in range(weight)]
    scenes, questions, chunks = [], 0, 0
    while chunks < _MIN_CHUNKS or (questions < _QUESTIONS and chunks < _MAX_CHUNKS):
        scene = Scene()
        try:
            (t.pick(cases) if questions < _QUESTIONS else prose.filler)(t, scene)
        except ExhaustedError:
            continue
        if _has_reserved_word(scene):
            continue
        scenes.append(scene)
        questions += len(scene.questions)
        chunks += sum(map(len, scene.runs))
    return scenes


def _has_reserved_word(scene: Scene) -> bool:
    pieces = [piece for run in scene.runs for passage in run for piece in passage]
    text = " ".join(p if isinstance(p, str) else p.text for p in [*pieces, *scene.questions])
    return not set(table("names")["reserved"].split()).isdisjoint(re.findall(r"\w+", text.lower()))


def _interleaved(t: SceneSampler, scenes: list[Scene]) -> Iterator[Passage]:
    turns = [runs for scene in scenes for runs in [iter(scene.runs)] * len(scene.runs)]
    for runs in t.shuffled(turns):
        yield from next(runs)


def _roughened(t: SceneSampler, passage: Passage) -> Passage:
    """Sometimes in lower case, or without the full stops that end its lines."""
    style = t.rng.random()
    for piece, following in zip(passage, [*passage[1:], "\n"], strict=True):
        if isinstance(piece, Sentence):
            if style < 0.08:
                # In lower case, the stop of a title would be read as the end of a sentence.
                piece.text = re.sub(r"\b(dr|mrs?|ms)\.", r"\1", piece.text.lower())
            if 0.03 < style < 0.15 and following == "\n":
                piece.text = piece.text.removesuffix(".")
    return passage


def _place(passage: Passage, chunk: int, places: dict[Sentence, Evidence]) -> str:
    """The chunk's text. A sentence's place is that of its value, or else all of it."""
    text = ""
    for piece in passage:
        if isinstance(piece, str):
            text += piece
            continue
        raw = piece.text
        start, end = (raw.index(OPEN), raw.index(CLOSE) - 1) if OPEN in raw else (0, len(raw))
        places[piece] = Evidence(chunk, len(text) + start, len(text) + end)
        text += unmarked(raw)
    return text
