"""Seeded synthetic streams: which facts are asked, and what surrounds them."""

import collections
import dataclasses
import heapq
import itertools
import random
from collections.abc import Iterator, Sequence

from jaxmem.data.stream import Chunk, Stream
from jaxmem.data.synthetic.cloze import ClozeMaker
from jaxmem.data.synthetic.facts import FactSampler, Passage, cloze_passage
from jaxmem.data.synthetic.lexicon import SPLITS, load_lexicon, pick
from jaxmem.data.synthetic.relations import load_catalogue
from jaxmem.errors import InputError, unknown_name

STRATA_KINDS = ("stable", "updated", "multi_hop", "once")

_GAPS = (1, 1, 2, 2, 3, 4, 6)  # Chunks from one passage of a thread to the next.
_PROSE_FILLER_WORDS = 20


@dataclasses.dataclass(frozen=True)
class StreamSpec:
    """What a generated stream holds.

    Attributes:
        split: Whose names and values to use: `train`, `validation` or `test`.
        facts: How many facts are asked.
        tail: Filler chunks after the last asked fact, so that every one reaches this age.
        lead: Filler chunks before the first.
        kinds: Cycled through, so a repeat is a weight: `STRATA_KINDS`, `cloze` and `absent`.
        facts_per_chunk: Statements in a chunk. About one in seven states two or three facts.
        filler: `facts` (new competing facts), `similar` (the asked relations, of subjects with
            nearly the asked names) or `prose`.
        prose_words: Words of prose added to every chunk, before and after its statements.
        relations: `known` (those of training), `new` (held out for this split) or `all`.
        phrasings: The split whose wording is used, if not `split`.
        reverse: The share of `once` facts that are asked from the value to the subject.
        plain: Two phrasings for each relation, one fact a sentence, and no asides.
    """

    split: str = "test"
    facts: int = 32
    tail: int = 0
    lead: int = 0
    kinds: tuple[str, ...] = STRATA_KINDS
    facts_per_chunk: int = 1
    filler: str = "facts"
    prose_words: int = 0
    relations: str = "known"
    phrasings: str | None = None
    reverse: float = 0.0
    plain: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.kinds, str) or not self.kinds:
            raise InputError(f"kinds must be a list of one or more kinds, got {self.kinds!r}")
        object.__setattr__(self, "kinds", tuple(self.kinds))
        for what, name, known in (
            ("split", self.split, SPLITS),
            ("split of phrasings", self.phrasings or self.split, SPLITS),
            ("filler", self.filler, ("facts", "similar", "prose")),
            ("set of relations", self.relations, ("known", "new", "all")),
            *(("kind of fact", kind, (*STRATA_KINDS, "cloze", "absent")) for kind in self.kinds),
        ):
            if name not in known:
                raise unknown_name(what, name, known)
        minimums = {"facts": 0, "tail": 0, "lead": 0, "facts_per_chunk": 1, "prose_words": 0}
        for field, least in minimums.items():
            if not isinstance(count := getattr(self, field), int) or count < least:
                raise InputError(f"{field} must be a whole number, {least} or more, got {count!r}")
        if not 0 <= self.reverse <= 1:
            raise InputError(f"reverse must be a share from 0 to 1, got {self.reverse!r}")
        if self.relations == "new" and self.split == "train":
            raise InputError("only the validation and test splits have new relations")
        if self.filler == "similar" and not set(self.kinds[: self.facts]) - {"cloze"}:
            raise InputError("filler 'similar' needs an asked fact with a subject to resemble")


def generate_stream(spec: StreamSpec, seed: int, prose: Sequence[str] = ()) -> Stream:
    """A lazy stream, the same on every pass and in every process.

    Args:
        prose: Sentences, as from `read_prose`, for `cloze` facts, `prose_words` and prose filler.
    """
    if not prose and (spec.prose_words or spec.filler == "prose" or "cloze" in spec.kinds):
        raise InputError("cloze facts, prose filler and prose_words need a text file of prose")
    return Stream(f"{spec.split}-{seed}", _GeneratedChunks(spec, seed, prose))


class _Prose:
    """Reads on from a random place, and keeps the sentences of cloze questions for those alone."""

    def __init__(self, rng: random.Random, sentences: Sequence[str]) -> None:
        self._rng = rng
        self._sentences = sentences
        self._position = int(rng.random() * len(sentences))
        self._reserved: set[str] = set()
        self._questions: set[str] = set()

    def cloze(self, make: ClozeMaker) -> Passage:
        start = pick(self._rng, range(len(self._sentences)))
        for step in range(len(self._sentences)):
            sentence = self._sentences[start - step]
            cloze = None if sentence in self._reserved else make(sentence)
            if cloze and cloze.question not in self._questions:
                self._reserved.add(sentence)
                self._questions.add(cloze.question)
                return cloze_passage(cloze)
        raise InputError(
            f"the prose has only {len(self._reserved)} sentences with a name or number to blank"
        )

    def take(self, words: int) -> list[Passage]:
        """At least this many words: whole sentences, unless the last would overshoot by much."""
        passages = []
        while words > 0:
            sentence = self._next().split()
            kept = sentence if len(sentence) <= words + 8 else sentence[:words]
            passages.append(Passage(" ".join(kept)))
            words -= len(kept)
        return passages

    def _next(self) -> str:
        for _ in range(len(self._sentences)):
            self._position = (self._position + 1) % len(self._sentences)
            sentence = self._sentences[self._position]
            if sentence.strip() and sentence not in self._reserved:
                return sentence
        raise InputError("the prose has no sentences left over from the cloze facts")


@dataclasses.dataclass(frozen=True)
class _GeneratedChunks:
    spec: StreamSpec
    seed: int
    prose: Sequence[str] = dataclasses.field(repr=False)

    def __iter__(self) -> Iterator[Chunk]:
        spec = self.spec
        # Three generators, so that prose and layout settings leave the asked facts as they are.
        rng, prose_rng, layout_rng = (
            random.Random(f"{spec.split} {self.seed} {use}") for use in ("facts", "prose", "layout")
        )
        splits = {"known": ("train",), "new": (spec.split,), "all": ("train", spec.split)}
        catalogue = load_catalogue(splits[spec.relations], spec.phrasings or spec.split, spec.plain)
        sampler = FactSampler(rng, catalogue, load_lexicon(spec.split), reversible=spec.reverse > 0)
        prose = _Prose(prose_rng, self.prose)
        groups = itertools.chain(
            ([] for _ in range(spec.lead)),
            _interleave(_threads(spec, rng, sampler, prose), spec.facts_per_chunk, layout_rng),
            ([] for _ in range(spec.tail)),
        )
        for index, passages in enumerate(groups):
            for _ in range(spec.facts_per_chunk - len(passages)):
                if spec.filler == "prose":
                    passages += prose.take(_PROSE_FILLER_WORDS)
                else:
                    similar = spec.filler == "similar"
                    passages.append(sampler.similar_filler() if similar else sampler.filler())
            if spec.prose_words:
                padding = prose.take(spec.prose_words)
                whole = len(padding) - (padding[-1].text[-1].isalnum())
                at = pick(prose_rng, range(whole + 1))
                passages = padding[:at] + passages + padding[at:]
            yield _chunk(index, passages)


def _threads(
    spec: StreamSpec, rng: random.Random, sampler: FactSampler, prose: _Prose
) -> list[list[Passage]]:
    kinds = list(itertools.islice(itertools.cycle(spec.kinds), spec.facts))
    unwritten = collections.Counter(kinds)
    make_cloze = ClozeMaker(rng, load_lexicon(spec.split))
    threads = []
    for kind in kinds:
        if not unwritten[kind]:
            continue  # Sentences that state several facts have used up this kind's share.
        if kind == "cloze":
            thread = [prose.cloze(make_cloze)]
        elif kind != "once":
            thread = getattr(sampler, kind)()
        elif rng.random() < spec.reverse:
            thread = sampler.reverse()
        else:
            thread = sampler.once(max_asked=unwritten[kind] if spec.split == "train" else 1)
        unwritten[kind] -= sum(claim.asked for claim in thread[-1].claims)
        threads.append(thread)
    return threads


def _interleave(
    threads: list[list[Passage]], per_chunk: int, rng: random.Random
) -> Iterator[list[Passage]]:
    """Each chunk's passages: those that are due, then the openings of further threads."""
    waiting = collections.deque(enumerate(threads))
    started: list[tuple[int, int, list[Passage]]] = []
    chunk = 0
    while waiting or started:
        passages: list[Passage] = []
        while len(passages) < per_chunk:
            if started and started[0][0] <= chunk:
                _, number, thread = heapq.heappop(started)
            elif waiting:
                number, thread = waiting.popleft()
            else:
                break
            passages.append(thread[0])
            if thread[1:]:
                heapq.heappush(started, (chunk + pick(rng, _GAPS), number, thread[1:]))
        yield passages
        chunk += 1


def _chunk(index: int, passages: list[Passage]) -> Chunk:
    offset = 0
    for passage in passages:
        passage.chunk, passage.offset = index, offset
        offset += len(passage.text) + 1
    facts = tuple(claim.placed() for passage in passages for claim in passage.claims)
    return Chunk(" ".join(passage.text for passage in passages), facts)
