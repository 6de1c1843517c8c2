"""The teacher of the `distill` arm: a language model with the stream's text in its context."""

from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxmem.backbone import Backbone, hub, load_backbone
from jaxmem.backbone.decoder import Decoder, view_at
from jaxmem.backbone.tokenizer import Tokenizer
from jaxmem.errors import InputError
from jaxmem.memory.associative.layout import Layout
from jaxmem.text.tokens import tokenize
from jaxmem.train import caching
from jaxmem.train.episodes import Data, Episode, has_anchor

EXAMPLES = (
    (
        "The Wexcombe ferry is painted dark green.",
        "What colour is the Wexcombe ferry?",
        "dark green",
    ),
    (
        "Odalys Verrin looks after the Tarn archive.",
        "Who looks after the Tarn archive?",
        "Odalys Verrin",
    ),
    ("The Marlpit kiln was built in 1794.", "When was the Marlpit kiln built?", "1794"),
    ("Brannoch Tull drives a blue van.", "What does Brannoch Tull drive?", "blue van"),
    ("The Ossery tower is 41 m tall.", "How tall is the Ossery tower?", "41 m"),
    ("Ilsabet reports to Corwin Hale.", "Who does Ilsabet report to?", "Corwin Hale"),
)
"""Stated before the stream and answered after it, to show the form that answers take."""

_STREAM, _SHOWN = 1, 2
_PAPER_STEP, _ANSWER_STEP = 512, 64  # Lengths are padded to these, so that few are compiled.


class Verdict(NamedTuple):
    expected_rows: Float[np.ndarray, "F W D"]
    right: Bool[np.ndarray, "F W"]  # Where its likeliest token is the target.


def fetch_teacher(model: str, student: Backbone) -> None:
    """Called before a run's first step, so that an unfit teacher does not waste the warm-up."""

    def check(folder: Path) -> None:
        if Tokenizer(folder).vocabulary != student.tokenizer.vocabulary:
            raise InputError(f"loss.teacher, {model}, has another tokenizer than {student.name}")

    hub.resolve(model, check=check)


class Teacher:
    """`model`, or the student's own backbone. With a `folder`, it reads each episode only once."""

    def __init__(self, model: str, student: Backbone, folder: Path | None) -> None:
        self._student, self._folder, self.backbone = student, folder, student
        if model:
            dtype, devices = str(student.decoder.dtype), student.placement.size
            self.backbone = load_backbone(model, dtype, devices=devices)
        if folder:
            origins = [caching.origin(each) for each in (self.backbone, student)]
            self._name = f"verdict {origins} {student.end_ids} {EXAMPLES}"

    def verdict(self, episode: Episode) -> Verdict:
        def joined() -> Float[np.ndarray, "F W D+1"]:
            rows, right = teach(self.backbone, self._student, episode)
            return np.concatenate([rows, right[..., None].astype(rows.dtype)], axis=-1)

        seen = episode.chunks, episode.places, episode.prompts, episode.facts
        both = caching.cached(self._folder, self._name, seen, joined) if self._folder else joined()
        return Verdict(both[..., :-1], both[..., -1] > 0)


class _Paper(NamedTuple):
    """All that the teacher reads of one episode: the stream, the examples, and then every probe."""

    ids: Int[Data, " T"]
    positions: Int[Data, " T"]
    parts: Int[Data, " T"]  # `_STREAM`, `_SHOWN`, a probe's own number, or 0 for padding.
    reach: Int[Data, " T"]  # How many tokens of the stream it may see.


def teach(backbone: Backbone, student: Backbone, episode: Episode) -> Verdict:
    """Answers each fact that has an anchor, having read the stream for as long as it is true.

    It is asked in the form that suits it, not the memory's: it may end an answer with a line break,
    and is given the space before a number.
    """
    layout, targets = Layout.of(student), episode.facts.targets
    paper, ends = _paper(backbone, episode)
    scored = (targets >= 0) & has_anchor(episode.facts)[:, None]
    places = (ends[:, None] + np.arange(-targets.shape[1], 0))[scored]
    hidden = _read(backbone.decoder, jax.tree.map(lambda x: _padded(x, _PAPER_STEP), paper))
    head, ending = student.decoder.head_weights, (layout.opener[0], layout.end[0])
    predicted = _predict(backbone.decoder, head, hidden[_padded(places, _ANSWER_STEP)], *ending)
    mean_rows, best = (np.asarray(x)[: len(places)] for x in predicted)
    rows, right = np.zeros((*targets.shape, head.shape[1]), jnp.bfloat16), np.zeros_like(scored)
    rows[scored], right[scored] = mean_rows, best == targets[scored]
    return Verdict(rows, right)


def tokens_read(backbone: Backbone, episode: Episode) -> int:
    return len(_paper(backbone, episode)[0].ids)


def _paper(backbone: Backbone, episode: Episode) -> tuple[_Paper, Int[np.ndarray, " F"]]:
    """Also returns where each fact's probe ends. One pass then serves for them all."""
    facts, layout, is_written = episode.facts, Layout.of(backbone), episode.places >= 0
    stream, shown = [], []
    for example in EXAMPLES:
        statement, question, answer = (tokenize(backbone.tokenizer, x).ids for x in example)
        stream += layout.chunk(statement)
        shown += layout.prompt(question) + answer
    reaches = np.cumsum([len(stream), *is_written.sum(axis=1)])[facts.last]
    stream += episode.chunks.ids.ravel()[episode.places[is_written]].tolist()
    asked = np.flatnonzero(has_anchor(facts))

    def part(ids: list[int], start: int, number: int, reach: int) -> _Paper:
        count = len(ids)
        same = (np.full(count, each) for each in (number, reach))
        return _Paper(np.array(ids), start + np.arange(count), *same)

    # Through the examples, no probe may hear of the value that replaces its own.
    parts = [
        part(stream, 0, _STREAM, len(stream)),
        part(shown, len(stream), _SHOWN, reaches[asked].min(initial=len(stream))),
        *(
            part(_probe(backbone, episode, fact), len(stream + shown), number, reaches[fact])
            for number, fact in enumerate(asked.tolist(), _SHOWN + 1)
        ),
    ]
    ends = np.zeros(len(reaches), int)
    ends[asked] = np.cumsum([len(each.ids) for each in parts])[2:]
    return jax.tree.map(lambda *each: np.concatenate(each), *parts), ends


def _padded(values: Int[np.ndarray, " N"], step: int) -> Int[np.ndarray, " _"]:
    return np.pad(values, (0, -len(values) % step))


def _probe(backbone: Backbone, episode: Episode, fact: int) -> list[int]:
    (ids, segments), targets = episode.prompts, episode.facts.targets[fact]
    row, column = divmod(episode.facts.places[fact, -1], ids.shape[1])
    probe, answer = ids[row, segments[row] == segments[row, column]].tolist(), targets[targets >= 0]
    if not backbone.tokenizer.decode(answer[:1]).startswith(" "):
        start = len(probe) - len(answer) + 1
        probe[start:start] = backbone.tokenizer.encode(" ")
    return probe


@jax.jit
def _read(decoder: Decoder, paper: _Paper) -> Float[Array, "T E"]:
    ids, positions, parts, reach = paper
    is_shared = (jnp.arange(len(ids))[None, :] < reach[:, None]) | (parts == _SHOWN)[None, :]
    visible = jnp.tril(is_shared | (parts[:, None] == parts[None, :]))
    view = view_at(decoder.config, positions[None], visible[None])
    return decoder.final_norm(decoder.run_in(view, decoder.embed(ids[None])))[0]


@jax.jit
def _predict(
    decoder: Decoder,
    student_head: Float[Array, "vocab D"],
    hidden: Float[Array, "T E"],
    line_break: int,
    end: int,
) -> tuple[Float[Array, "T D"], Int[Array, " T"]]:
    shared = min(len(student_head), len(decoder.head_weights))  # Heads are padded differently.
    chances = jax.nn.softmax(decoder.head(hidden)[:, :shared])
    chances = chances.at[:, end].add(chances[:, line_break]).at[:, line_break].set(0)
    rows = jnp.matmul(
        chances.astype(student_head.dtype),
        student_head[:shared],
        preferred_element_type=jnp.float32,
    )
    return rows, chances.argmax(axis=-1)
