"""Lists of plain facts that can be told apart by string matching, as SRRM needs."""

import random

from jaxmem.data.stream import Chunk, Evidence, Fact
from jaxmem.data.synthetic.lexicon import SPLITS, load_lexicon, pick, without_article
from jaxmem.data.synthetic.relations import load_catalogue
from jaxmem.data.synthetic.templates import render
from jaxmem.errors import InputError, unknown_name

MAX_LIST_FACTS = 1000

_RELATIONS = ("home", "employer", "job", "birthplace", "spouse", "manager", "car", "pet")


def fact_list(count: int, seed: int, split: str = "test") -> list[Chunk]:
    """One short statement a chunk. No subject or value occurs inside another, or in the wording.

    Names and values are the split's. The wording is each relation's plainest, which is in training.
    """
    if split not in SPLITS:
        raise unknown_name("split", split, SPLITS)
    if not 0 <= count <= MAX_LIST_FACTS:
        raise InputError(f"a list holds from 0 to {MAX_LIST_FACTS} facts, got {count}")
    rng = random.Random(f"list {split} {seed}")
    lexicon = load_lexicon(split)
    forms = [
        (relation.value, relation.wording.statements[0][0], relation.wording.questions[0][0])
        for relation in load_catalogue(("train",), "train").written
        if relation.name in _RELATIONS
    ]
    taken: list[str] = []
    written = " ".join(statement for _, statement, _ in forms).casefold()
    chunks: list[Chunk] = []
    while len(chunks) < count:
        pattern, statement, question = pick(rng, forms)
        slots = {"s": lexicon.draw(rng, "<full_name>"), "v": lexicon.draw(rng, pattern)}
        subject, value = (without_article(phrase).casefold() for phrase in slots.values())
        text, spans = render(statement + ".", slots)
        folded = text.casefold()
        if subject in written or value in written or value in subject or subject in value:
            continue
        if any(phrase in folded for phrase in taken):
            continue
        taken += subject, value
        written += "\n" + folded
        fact = Fact(
            render(question, slots).text,
            without_article(slots["v"]),
            subject=slots["s"],
            evidence=(Evidence(len(chunks), *spans["v"]),),
        )
        chunks.append(Chunk(text, (fact,)))
    return chunks
