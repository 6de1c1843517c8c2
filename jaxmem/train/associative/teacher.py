"""The teacher of the `distill` arm: a language model with the stream's text in its context."""

from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxmem.backbone import Backbone, hub, load_backbone
from jaxmem.backbone.batching import bucket, read_context
from jaxmem.backbone.cache import Cache
from jaxmem.backbone.decoder import Decoder, view_at
from jaxmem.backbone.tokenizer import Tokenizer
from jaxmem.errors import InputError
from jaxmem.memory.associative.layout import Layout
from jaxmem.text.tokens import tokenize
from jaxmem.train.associative import caching
from jaxmem.train.associative.examples.arrays import Data, Example, has_anchor

DEMONSTRATIONS = (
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
_PROMPT_STEP, _ANSWER_STEP = 512, 64  # Lengths are padded to these, so that few are compiled.
_PROBES = 8  # Rows at a time, where each probe needs its own.


class Prediction(NamedTuple):
    expected_rows: Float[np.ndarray, "F W D"]
    right: Bool[np.ndarray, "F W"]  # Where its likeliest token is the target.


def fetch_teacher(model: str, student: Backbone) -> None:
    """Called before a run's first step, so that an unfit teacher does not waste the warm-up."""

    def check(folder: Path) -> None:
        if Tokenizer(folder).vocabulary != student.tokenizer.vocabulary:
            raise InputError(f"loss.teacher, {model}, has another tokenizer than {student.name}")

    hub.resolve(model, check=check)


class Teacher:
    """`model`, or the student's own backbone. With a `folder`, it reads each example only once."""

    def __init__(self, model: str, student: Backbone, folder: Path | None) -> None:
        self._student, self._folder, self.backbone = student, folder, student
        if model:
            dtype, devices = str(student.decoder.dtype), student.placement.size
            self.backbone = load_backbone(model, dtype, devices=devices)
        if folder:
            origins = [caching.origin(each) for each in (self.backbone, student)]
            self._name = f"predict {origins} {student.end_ids} {DEMONSTRATIONS}"

    def predict(self, example: Example) -> Prediction:
        def joined() -> Float[np.ndarray, "F W D+1"]:
            rows, right = teach(self.backbone, self._student, example)
            return np.concatenate([rows, right[..., None].astype(rows.dtype)], axis=-1)

        seen = example.chunks, example.places, example.prompts, example.facts
        both = caching.cached(self._folder, self._name, seen, joined) if self._folder else joined()
        return Prediction(both[..., :-1], both[..., -1] > 0)


class _Prompt(NamedTuple):
    """All that the teacher reads of one example: the stream, the examples, and then every probe."""

    ids: Int[Data, " T"]
    positions: Int[Data, " T"]
    parts: Int[Data, " T"]  # `_STREAM`, `_SHOWN`, a probe's own number, or 0 for padding.
    reach: Int[Data, " T"]  # How many tokens of the stream it may see.


def teach(backbone: Backbone, student: Backbone, example: Example) -> Prediction:
    """Answers each fact that has an anchor, having read the stream for as long as it is true.

    It is asked in the form that suits it, not the memory's: it may end an answer with a line break,
    and is given the space before a number.
    """
    layout, targets = Layout.of(student), example.facts.targets
    prompt, ends = _prompt(backbone, example)
    scored = (targets >= 0) & has_anchor(example.facts)[:, None]
    places = (ends[:, None] + np.arange(-targets.shape[1], 0))[scored]
    read = _read_in_turn if backbone.config.recurrence else _read
    hidden = read(backbone.decoder, jax.tree.map(lambda x: _padded(x, _PROMPT_STEP), prompt))
    head, ending = student.decoder.head_weights, (layout.opener[0], layout.end[0])
    predicted = _predict(backbone.decoder, head, hidden[_padded(places, _ANSWER_STEP)], *ending)
    mean_rows, best = (np.asarray(x)[: len(places)] for x in predicted)
    rows, right = np.zeros((*targets.shape, head.shape[1]), jnp.bfloat16), np.zeros_like(scored)
    rows[scored], right[scored] = mean_rows, best == targets[scored]
    return Prediction(rows, right)


def tokens_read(backbone: Backbone, example: Example) -> int:
    ids, _, parts, reach = _prompt(backbone, example)[0]
    again = len(set(reach[parts > _SHOWN])) - 1 if backbone.config.recurrence else 0
    return len(ids) + again * int(np.sum(parts == _SHOWN))


def _prompt(backbone: Backbone, example: Example) -> tuple[_Prompt, Int[np.ndarray, " F"]]:
    """Also returns where each fact's probe ends. One pass then serves for them all."""
    facts, layout, is_written = example.facts, Layout.of(backbone), example.places >= 0
    stream, shown = [], []
    for demonstration in DEMONSTRATIONS:
        statement, question, answer = (tokenize(backbone.tokenizer, x).ids for x in demonstration)
        stream += layout.chunk(statement)
        shown += layout.prompt(question) + answer
    reaches = np.cumsum([len(stream), *is_written.sum(axis=1)])[facts.last]
    stream += example.chunks.ids.ravel()[example.places[is_written]].tolist()
    asked = np.flatnonzero(has_anchor(facts))

    def part(ids: list[int], start: int, number: int, reach: int) -> _Prompt:
        count = len(ids)
        same = (np.full(count, each) for each in (number, reach))
        return _Prompt(np.array(ids), start + np.arange(count), *same)

    # Through the examples, no probe may hear of the value that replaces its own.
    parts = [
        part(stream, 0, _STREAM, len(stream)),
        part(shown, len(stream), _SHOWN, reaches[asked].min(initial=len(stream))),
        *(
            part(_probe(backbone, example, fact), len(stream + shown), number, reaches[fact])
            for number, fact in enumerate(asked.tolist(), _SHOWN + 1)
        ),
    ]
    ends = np.zeros(len(reaches), int)
    ends[asked] = np.cumsum([len(each.ids) for each in parts])[2:]
    return jax.tree.map(lambda *each: np.concatenate(each), *parts), ends


def _padded(values: Int[np.ndarray, " N"], step: int) -> Int[np.ndarray, " _"]:
    return np.pad(values, (0, -len(values) % step))


def _probe(backbone: Backbone, example: Example, fact: int) -> list[int]:
    (ids, segments), targets = example.prompts, example.facts.targets[fact]
    row, column = divmod(example.facts.places[fact, -1], ids.shape[1])
    probe, answer = ids[row, segments[row] == segments[row, column]].tolist(), targets[targets >= 0]
    if not backbone.tokenizer.decode(answer[:1]).startswith(" "):
        start = len(probe) - len(answer) + 1
        probe[start:start] = backbone.tokenizer.encode(" ")
    return probe


@jax.jit
def _read(decoder: Decoder, prompt: _Prompt) -> Float[Array, "T E"]:
    ids, positions, parts, reach = prompt
    is_shared = (jnp.arange(len(ids))[None, :] < reach[:, None]) | (parts == _SHOWN)[None, :]
    visible = jnp.tril(is_shared | (parts[:, None] == parts[None, :]))
    view = view_at(decoder.config, positions[None], visible[None])
    return decoder.final_norm(decoder.run_in(view, decoder.embed(ids[None])))[0]


def _read_in_turn(decoder: Decoder, prompt: _Prompt) -> Float[Array, "T E"]:
    """`_read` at the probes, for recurrent layers, from which no mask can hide a token.

    The stream is read up to each reach. The examples follow a copy of that cache, and the probes
    with that reach follow them, a row each.
    """
    ids, _, parts, reaches = map(np.asarray, prompt)
    hidden = np.zeros((len(ids), decoder.config.hidden_size), decoder.dtype)
    asked, stream, done = parts > _SHOWN, None, 0
    _, starts, lengths = np.unique(parts[asked], return_index=True, return_counts=True)
    starts, columns = starts + asked.argmax(), np.arange(bucket(int(lengths.max(initial=1))))
    for reach in np.unique(reaches[asked]).tolist():
        stream, done = read_context(decoder, ids[done:reach], stream), reach
        shown = read_context(decoder, ids[parts == _SHOWN], stream)
        probes = np.flatnonzero(reaches[starts] == reach)
        for first in range(0, len(probes), _PROBES):
            rows = np.resize(probes[first : first + _PROBES], _PROBES)
            places, mask = starts[rows, None] + columns, columns < lengths[rows, None]
            found = _read_after(decoder, shown, ids.take(places, mode="clip"), mask)
            hidden[places[mask]] = np.asarray(found)[mask]
    return jnp.asarray(hidden)


@jax.jit
def _read_after(
    decoder: Decoder, shared: Cache, ids: Int[Array, "B T"], mask: Bool[Array, "B T"]
) -> Float[Array, "B T E"]:
    cache = decoder.init_cache(len(ids), ids.shape[1], shared)
    return decoder.final_norm(decoder.run(decoder.embed(ids), mask, cache=cache)[0])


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
