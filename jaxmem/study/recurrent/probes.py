"""Asks a model about the facts of streams that it was not trained on."""

import functools
import math
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxmem.study.config import Design
from jaxmem.study.probes import scores
from jaxmem.study.recurrent.model import Model
from jaxmem.study.recurrent.task import Stream, Task, draw_stream

_draw_streams = jax.jit(jax.vmap(draw_stream, (None, None, None, 0)), static_argnums=(0, 1, 2))


class Probes:
    """Times and ages count updates, of which a chunk has `updates`. Only learnable facts count."""

    def __init__(self, task: Task, updates: int, design: Design, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, design.streams)
        self._streams = jax.device_get(_draw_streams(task, design.chunks // updates, updates, keys))
        self._design, self._stride = design, math.gcd(updates, design.updated_age, *design.ages)
        each = zip(self._streams.last, self._streams.learnable, strict=True)
        self._timelines = [_timeline(last, learnable, updates) for last, learnable in each]
        self._times = np.stack(scores.probe_times(self._timelines, design))

    def score(self, model: Model) -> dict[str, Any]:
        right = np.asarray(_answered(model, self._streams, self._times, self._stride))
        return scores.tally(self._timelines, list(right), self._design)


def _timeline(
    last: Int[np.ndarray, " N"], learnable: Bool[np.ndarray, " N"], updates: int
) -> scores.Timeline:
    count = len(last)
    replaces, changed = np.full(count, -1), np.flatnonzero((last < count) & learnable)
    replaces[last[changed]] = changed
    until = np.minimum(updates * (last + 1) - 1, updates * count)
    born, natural = updates * (np.arange(count) + 1), np.zeros(count, bool)
    return scores.Timeline(born, np.where(learnable, until, -1), replaces, natural, updates * count)


@functools.partial(jax.jit, static_argnames="stride")
def _answered(
    model: Model, streams: Stream, times: Int[Array, "S A N"], stride: int
) -> Bool[Array, "S A N"]:
    """Every time is a multiple of `stride`. What is given for a time of -1 means nothing."""

    def answered(given: tuple[Stream, Array]) -> Array:
        def right(time: Array, key: Array, answer: Array) -> Array:
            cache = jax.tree.map(lambda each: each[time // stride - 1], caches)
            return model.ask(cache, key).argmax() == answer

        stream, times = given
        pieces, facts = stream.chunks.reshape(-1, 2 * stride), stream.facts
        _, caches = jax.lax.scan(lambda *x: (model.write(*x),) * 2, model.empty(), pieces)
        return jax.vmap(jax.vmap(right), (0, None, None))(times, facts.key, facts.answer)

    return jax.lax.map(answered, (streams, times), batch_size=4)
