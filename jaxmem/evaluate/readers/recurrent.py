"""Readers that carry a recurrent model's own state from chunk to chunk."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxmem.backbone import Backbone
from jaxmem.backbone.batching import BLOCK, bucket
from jaxmem.backbone.generate import Generated, greedy_loop
from jaxmem.backbone.window import empty_window, slide
from jaxmem.digests import digest
from jaxmem.errors import InputError
from jaxmem.evaluate.readers.prompting import Prompts, describe_backbone
from jaxmem.evaluate.readers.reader import Reader, Reply
from jaxmem.sharding import Placement
from jaxmem.text.tokens import common_length

Step = Callable[
    [PyTree, PyTree, Int[Array, "B T"], Bool[Array, "B T"]], tuple[Float[Array, "B _ V"], PyTree]
]

_BATCH, _SHORTEST_BLOCK, _SHORTEST_ANSWER = 16, 32, 8


class Codec(Protocol):
    def encode(self, text: str, /) -> list[int]: ...

    def decode(self, ids: list[int], /) -> str: ...


class RecurrentReader(Reader[PyTree]):
    """For any JAX model whose state has a fixed shape. Each chunk is read once, as a line.

    Args:
        model: A pytree of weights, such as an NNX module.
        step: `step(model, state, ids, mask)` gives `(logits, state)`. It is compiled. `ids` is
            `[B, T]`, and `mask` is false at padding, which must leave the state as it is. Of the
            logits `[B, T, vocabulary]`, only the last column is needed.
        state: That of one row which has read nothing: the first axis of each array has size 1.
        tokenizer: With `encode` and `decode`.
        end_ids: The tokens that end an answer.
        prompt: What the model continues with its answer. It has `{question}` in it.
    """

    def __init__(
        self,
        model: PyTree,
        step: Step,
        state: PyTree,
        tokenizer: Codec,
        *,
        end_ids: Sequence[int],
        prompt: str = "{question}",
    ) -> None:
        if "{question}" not in prompt:
            raise InputError(f"the prompt needs {{question}}, but is {prompt!r}")
        _check(step, model, state)
        self._model, self._step, self._first, self._tokenizer = model, step, state, tokenizer
        self._end_ids, self._prompt = tuple(end_ids), prompt
        self._placement = Placement()

    def empty(self) -> PyTree:
        return self._first

    def write(self, state: PyTree, chunks: Sequence[str]) -> PyTree:
        return self._read(
            state, [i for each in chunks for i in self._tokenizer.encode(f"{each}\n")]
        )

    def answer(
        self, states: Sequence[PyTree], questions: Sequence[str], max_tokens: int
    ) -> list[Reply]:
        return self._continue(states, list(map(self._question, questions)), max_tokens)

    def log_likelihoods(
        self, states: Sequence[PyTree], questions: Sequence[str], answers: Sequence[str]
    ) -> list[float]:
        """An answer is taken to follow a space, unless its prompt ends in white space."""
        prompts, targets = list(map(self._question, questions)), []
        for prompt, answer in zip(prompts, answers, strict=True):
            space = "" if self._tokenizer.decode(prompt)[-1:].isspace() else " "
            targets.append(self._tokenizer.encode(space + answer))
        scores: list[float] = []
        for count, rows, given in self._batches(states, prompts):
            wanted = self._placement.split(_padded([targets[i] for i in rows], _SHORTEST_ANSWER))
            scores += jax.device_get(_score(*given, *wanted))[:count].tolist()
        return scores

    def copy_state(self, state: PyTree) -> PyTree:
        return state  # `step` only ever sees traced copies.

    @property
    def state_bytes(self) -> int:
        return sum(x.nbytes for x in jax.tree.leaves(self._first))

    def describe(self) -> dict[str, Any]:
        leaves = enumerate(jax.tree.leaves((self._model, self._first)))
        weights = {str(i): np.asarray(x) for i, x in leaves if not _is_key(x)}
        settings = {"prompt": self._prompt, "end_ids": list(self._end_ids), "decoding": "greedy"}
        return {"weights_digest": digest(weights, {}), **settings}

    def _question(self, question: str) -> list[int]:
        return self._tokenizer.encode(self._prompt.replace("{question}", question))

    def _read(self, state: PyTree, ids: list[int]) -> PyTree:
        for start in range(0, len(ids), BLOCK):
            state = _write(self._step, self._model, state, *_padded([ids[start : start + BLOCK]]))
        return state

    def _batches(
        self, states: Sequence[PyTree], prompts: Sequence[list[int]]
    ) -> Iterator[tuple[int, list[int], tuple[Any, ...]]]:
        """How many rows are real, which prompt each has, and the first arguments of `_probe`."""
        if not all(prompts):
            raise InputError("a prompt needs at least one token")
        for start in range(0, len(prompts), _BATCH):
            count = min(len(prompts) - start, _BATCH)
            rows = [start + i % count for i in range(bucket(count))]  # So that few are compiled.
            ids, mask = self._placement.split(_padded([prompts[i] for i in rows]))
            yield count, rows, (self._step, self._model, [states[i] for i in rows], ids, mask)

    def _continue(
        self, states: Sequence[PyTree], prompts: Sequence[list[int]], max_tokens: int
    ) -> list[Reply]:
        replies = []
        for count, _, given in self._batches(states, prompts):
            found = jax.device_get(_probe(*given, max_tokens, self._end_ids))
            replies += [
                Reply(self._tokenizer.decode(tokens[:n].tolist()), int(n), truncated=not ended)
                for tokens, n, ended in zip(*(x[:count] for x in found), strict=True)
            ]
        return replies


class CarriedCache(RecurrentReader):
    """Qwen3.5 with its own cache as the state. Its attention sees only the last `tokens` tokens."""

    def __init__(
        self, backbone: Backbone, tokens: int = 1024, prompts: Prompts | None = None
    ) -> None:
        if backbone.config.recurrence is None:
            raise InputError(
                f"{backbone.name} has no recurrent layer to carry a state; use a sliding window"
            )
        if not 0 < tokens < backbone.window:
            raise InputError(f"a window needs 1 to {backbone.window - 1} tokens, not {tokens}")
        self._backbone, self._tokens, self._prompts = backbone, tokens, prompts or Prompts()
        if (
            len({x.split("{context}")[0] for x in (self._prompts.question, self._prompts.recital)})
            > 1
        ):
            raise InputError(
                "what comes before {context} is read only once, so it must be the same in the "
                "question prompt and the recital prompt"
            )
        super().__init__(
            backbone.decoder,
            _step_within(backbone.tokenizer.size),
            empty_window(backbone.decoder, tokens),
            backbone.tokenizer,
            end_ids=backbone.all_end_ids,
        )
        self._placement = backbone.placement
        self._first = self._read(self._first, self._around(self._prompts.question, "")[0])

    def recite(
        self, states: Sequence[PyTree], requests: Sequence[str], max_tokens: int
    ) -> list[Reply]:
        prompts = [self._around(self._prompts.recital, each)[1] for each in requests]
        return self._continue(states, prompts, max_tokens)

    @property
    def name(self) -> str:
        return f"own cache with a window of {self._tokens:,} tokens"

    @property
    def state_bytes(self) -> int:
        return self._backbone.cache_bytes(self._tokens)

    def capacity_tokens(self, sample: str) -> int:
        return self._tokens

    def describe(self) -> dict[str, Any]:
        prompts = dataclasses.asdict(self._prompts)
        return {**describe_backbone(self._backbone), "decoding": "greedy", "prompts": prompts}

    def _question(self, question: str) -> list[int]:
        return self._around(self._prompts.question, question)[1]

    def _around(self, template: str, question: str) -> tuple[list[int], list[int]]:
        """The ids of a chat before its context and after it: what two contexts leave alike."""
        head, rest = template.split("{context}")
        rest = rest.removeprefix("\n").replace("{question}", question)  # A chunk ends its own line.
        chats = [self._backbone.tokenizer.chat(head + x + rest, self._prompts.system) for x in "01"]
        opening = chats[0][: common_length(chats)]
        return opening, chats[0][len(chats[0]) - common_length([x[::-1] for x in chats]) :]


@functools.cache  # So that readers share their compiled code.
def _step_within(vocab_size: int) -> Step:
    """Embedding rows without a token are never picked."""

    def step(*given: Any) -> tuple[Array, PyTree]:
        logits, window = slide(*given)
        return logits[..., :vocab_size], window

    return step


def _check(step: Step, model: PyTree, first: PyTree) -> None:
    """Refuses what would otherwise give wrong answers, or a wrong size, in silence."""
    shapes = [np.shape(x) for x in jax.tree.leaves(first)]
    if any(shape[:1] != (1,) for shape in shapes):
        raise InputError(f"each array of the first state needs one row, but they are {shapes}")
    ids, mask = _padded([[1] * _SHORTEST_BLOCK])
    state = _write(step, model, first, ids, mask)
    if (found := [x.shape for x in jax.tree.leaves(state)]) != shapes:
        raise InputError(f"step must keep the state's shapes {shapes}, but gave {found}")
    padded = _write(step, model, state, np.zeros_like(ids), ~mask)
    alike = functools.partial(np.allclose, rtol=1e-2, atol=1e-4, equal_nan=True)
    if not jax.tree.all(jax.tree.map(alike, state, padded)):
        raise InputError("step must leave the state as it is where `mask` is false")


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _padded(
    rows: Sequence[list[int]], least: int = _SHORTEST_BLOCK
) -> tuple[Int[np.ndarray, "B T"], Bool[np.ndarray, "B T"]]:
    width = bucket(max(map(len, rows)), least)
    ids = np.array([[-1] * (width - len(row)) + row for row in rows], np.int32)
    return ids.clip(0), ids >= 0


@functools.partial(jax.jit, static_argnums=0)
def _write(step: Step, model: PyTree, state: PyTree, ids: Array, mask: Array) -> PyTree:
    return step(model, state, ids, mask)[1]


@functools.partial(jax.jit, static_argnames=("step", "max_tokens", "end_ids"))
def _probe(
    step: Step,
    model: PyTree,
    states: list[PyTree],
    ids: Int[Array, "B T"],
    mask: Bool[Array, "B T"],
    max_tokens: int,
    end_ids: tuple[int, ...],
) -> Generated:
    def advance(state: PyTree, token: Int[Array, " B"]) -> tuple[PyTree, Float[Array, "B V"]]:
        logits, state = step(model, state, token[:, None], jnp.ones((len(token), 1), bool))
        return state, logits[:, -1]

    logits, state = step(model, jax.tree.map(lambda *x: jnp.concatenate(x), *states), ids, mask)
    return greedy_loop(advance, state, logits[:, -1], max_tokens=max_tokens, end_ids=end_ids)[0]


@functools.partial(jax.jit, static_argnums=0)
def _score(
    step: Step,
    model: PyTree,
    states: list[PyTree],
    ids: Int[Array, "B T"],
    mask: Bool[Array, "B T"],
    targets: Int[Array, "B W"],
    scored: Bool[Array, "B W"],
) -> Float[Array, " B"]:
    """A token at a time, since `step` need only give the logits of its last column."""

    def advance(carry: tuple[PyTree, Array], column: tuple[Array, Array]) -> tuple[Any, Array]:
        (state, logits), (token, real) = carry, column
        value = jax.nn.log_softmax(logits.astype(jnp.float32))[jnp.arange(len(token)), token]
        after, state = step(model, state, token[:, None], real[:, None])
        return (state, jnp.where(real[:, None], after[:, -1], logits)), jnp.where(real, value, 0)

    logits, state = step(model, jax.tree.map(lambda *x: jnp.concatenate(x), *states), ids, mask)
    values = jax.lax.scan(advance, (state, logits[:, -1]), (targets.T, scored.T))[1]
    return values.sum(axis=0) / scored.sum(axis=1).clip(min=1)
