"""The teacher of the `distill` arm: a language model with the stream's text in its context."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxmem.backbone import Backbone, load_backbone
from jaxmem.backbone.batching import bucket
from jaxmem.backbone.cache import Cache
from jaxmem.backbone.decoder import Decoder
from jaxmem.errors import InputError
from jaxmem.memory.associative.layout import Layout
from jaxmem.text.tokens import tokenize
from jaxmem.train import caching
from jaxmem.train.episodes import Episode, has_anchor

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

_PROBES = 8


class Verdict(NamedTuple):
    expected_rows: Float[np.ndarray, "F W D"]
    right: Bool[np.ndarray, "F W"]  # Where its likeliest token is the target.


class Teacher:
    """`model`, or the student's own backbone. With a `folder`, it reads each episode only once."""

    def __init__(self, model: str, student: Backbone, folder: Path | None) -> None:
        self._student, self._folder, self.backbone = student, folder, student
        if model:
            dtype, devices = str(student.decoder.dtype), student.placement.size
            self.backbone = load_backbone(model, dtype, devices=devices)
            if self.backbone.tokenizer.vocabulary != student.tokenizer.vocabulary:
                raise InputError(
                    f"loss.teacher, {model}, has another tokenizer than {student.name}"
                )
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


def teach(backbone: Backbone, student: Backbone, episode: Episode) -> Verdict:
    """Answers each fact that has an anchor, having read the stream for as long as it is true.

    It is asked in the form that suits it, not the memory's: it may end an answer with a line break,
    and is given the space before a number.
    """
    layout, head = Layout.of(student), student.decoder.head_weights
    targets, decoder, prefix = episode.facts.targets, backbone.decoder, None
    rows = np.zeros((*targets.shape, student.config.hidden_size), jnp.bfloat16)
    right = np.zeros(targets.shape, bool)
    for text, examples, facts in _stages(backbone, episode):
        prefix = backbone.prefill(text, prefix)
        context = backbone.prefill(examples, prefix).cache
        for chosen, ids in _probes(backbone, episode, facts):
            hidden = np.asarray(_read(decoder, context, ids))
            for fact, states in zip(chosen, hidden, strict=False):
                count = int((targets[fact] >= 0).sum())
                ends = layout.opener[0], layout.end[0]
                predicted = _predict(decoder, head, states[-bucket(count, 8) :], *ends)
                mean_rows, best = jax.device_get(predicted)
                rows[fact, -count:] = mean_rows[-count:]
                right[fact, -count:] = best[-count:] == targets[fact, -count:]
    return Verdict(rows, right)


def tokens_read(backbone: Backbone, episode: Episode) -> int:
    return sum(
        len(text)
        + len(examples)
        + sum(int((ids >= 0).sum()) for _, ids in _probes(backbone, episode, facts))
        for text, examples, facts in _stages(backbone, episode)
    )


def _stages(
    backbone: Backbone, episode: Episode
) -> Iterator[tuple[list[int], list[int], Int[np.ndarray, " _"]]]:
    """More of the stream to read, the examples to show after it, and the facts to answer then."""
    facts, layout = episode.facts, Layout.of(backbone)
    text, examples, read = [], [], 0
    for example in EXAMPLES:
        statement, question, answer = (tokenize(backbone.tokenizer, x).ids for x in example)
        text += layout.chunk(statement)
        examples += layout.prompt(question) + answer
    for last in np.unique(facts.last[has_anchor(facts)]).tolist():
        places = episode.places[read:last]
        text += episode.chunks.ids.ravel()[places[places >= 0]].tolist()
        yield text, examples, np.flatnonzero(has_anchor(facts) & (facts.last == last))
        text, read = [], last


def _probes(
    backbone: Backbone, episode: Episode, chosen: Int[np.ndarray, " N"]
) -> Iterator[tuple[Int[np.ndarray, " _"], Int[np.ndarray, "B T"]]]:
    """Batches of whole probes, padded on the left with -1."""
    chosen = chosen[np.argsort([len(_probe(backbone, episode, fact)) for fact in chosen])]
    for start in range(0, len(chosen), _PROBES):
        group = chosen[start : start + _PROBES]
        probes = [_probe(backbone, episode, fact) for fact in group]
        shape = (_PROBES if len(group) > 1 else 1, -(-max(map(len, probes)) // 16) * 16)
        padded = np.full(shape, -1, np.int32)
        for row, probe in zip(padded, probes, strict=False):
            row[-len(probe) :] = probe
        yield group, padded


def _probe(backbone: Backbone, episode: Episode, fact: int) -> list[int]:
    (ids, segments), targets = episode.prompts, episode.facts.targets[fact]
    row, column = divmod(episode.facts.places[fact, -1], ids.shape[1])
    probe, answer = ids[row, segments[row] == segments[row, column]].tolist(), targets[targets >= 0]
    if not backbone.tokenizer.decode(answer[:1]).startswith(" "):
        start = len(probe) - len(answer) + 1
        probe[start:start] = backbone.tokenizer.encode(" ")
    return probe


@jax.jit
def _read(decoder: Decoder, context: Cache, ids: Int[Array, "B T"]) -> Float[Array, "B T D"]:
    cache = decoder.init_cache(len(ids), ids.shape[1], context)
    return decoder.final_norm(decoder.run(decoder.embed(ids.clip(min=0)), ids >= 0, cache=cache)[0])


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
