"""`EpisodicMemory`, whose state holds sentences as token ids."""

import dataclasses
import functools
import logging
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Unpack

import jax
import numpy as np

from jaxmem import ops, settings
from jaxmem.backbone import Backbone, Completion
from jaxmem.backbone.batching import bucket
from jaxmem.errors import InputError
from jaxmem.memory import storage, weights
from jaxmem.memory.episodic import adding, editing, labels, packing, recall, slots, update, writing
from jaxmem.memory.episodic.answering import Answer, Answerer, within
from jaxmem.memory.episodic.chat import REPLY_TOKENS, Chat, Listener, Model
from jaxmem.memory.episodic.config import KIND, EpisodicConfig
from jaxmem.memory.episodic.contents import Contents, Episode
from jaxmem.memory.episodic.finder import NOTHING
from jaxmem.memory.episodic.index import Index
from jaxmem.memory.episodic.labels import Where
from jaxmem.memory.episodic.network import EpisodicNetwork, abstract_network
from jaxmem.memory.episodic.slots import EpisodicState, SlotTable
from jaxmem.memory.memory import Memory, PathLike, Written
from jaxmem.memory.sources import LabelledText
from jaxmem.text.normalizing import normalize

logger = logging.getLogger(__name__)

_SLOW_TO_MIGRATE = 1000  # Slots.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class EpisodicMemory(Memory):
    """It recalls a few sentences for a question, and copies its answer from them."""

    config: EpisodicConfig
    network: EpisodicNetwork

    decoding: ClassVar = {"decoding": "copied spans", "recites": "by copying"}
    answer_tokens = 4096  # More than is ever recalled, so that no answer is cut.
    chunk_tokens = slots.EPISODE_TOKENS
    _refusal = "an episodic memory, and an associative one is needed"

    def __post_init__(self) -> None:
        _ = self.size  # A size that is refused should not wait for a write.

    @property
    def size(self) -> int:
        """The slots of `empty()`."""
        return slots.size_within(self.config.state_bytes, *self._dimensions)

    @property
    def state_bytes(self) -> int:
        return slots.count_bytes(self._blank(self.size))

    def empty(self) -> EpisodicState:
        return jax.device_put(self._blank(self.size))

    def add(
        self,
        state: EpisodicState,
        texts: Sequence[LabelledText],
        *,
        state_file: Path | None = None,
        replace: bool = False,
        append: bool = False,
        evict: bool = False,
        state_bytes: int | None = None,
    ) -> Written:
        held, size = self._rows(state), self._size_of(state_bytes, state)
        tokenizer, written = self.backbone.tokenizer, int(state.written)
        if not evict:
            adding.refuse_far_too_long(tokenizer, held, size, texts)
        if state_file:
            held = adding.with_v1_sources_renamed(held, texts, state_file)
        rows = adding.with_texts(tokenizer, held, written, texts, replace, append)
        if not evict:
            update.require_room(rows, size)
        return _written(self._index.with_keys(rows, written), size, written)

    def feed(self, state: EpisodicState, chunks: Iterable[str]) -> EpisodicState:
        entries = functools.partial(writing.entries, self.backbone.tokenizer)
        new = (entry for text in chunks for entry in entries(text))
        return writing.write(self._index, self._checked(state), new)[0]

    def occupancy(self, state: EpisodicState) -> float:
        """The share of slots that text and labels take."""
        serial, tokens = jax.device_get((state.slots.serial, state.slots.tokens))
        return float(np.mean((serial > 0) | tokens.any(axis=1)))

    def ask(self, state: EpisodicState, question: str, **where: Unpack[Where]) -> str:
        return super().ask(self.select(state, **where), question)

    def answer(
        self, states: Sequence[EpisodicState], questions: Sequence[str], max_tokens: int = 32
    ) -> list[Answer]:
        self._check_questions(states, questions, max_tokens)
        answers, last, contents = [], None, None
        for state, question in zip(states, questions, strict=True):
            if contents is None or state is not last:
                last, contents = state, self.contents(state)
            answers.append(self.answerer.answer(contents, question, max_tokens))
        return answers

    def recite(
        self, states: Sequence[EpisodicState], requests: Sequence[str], max_tokens: int
    ) -> list[Completion]:
        held = ("\n".join(each.text for each in self.episodes(state)) for state in states)
        return [Completion(*within(self.backbone, text, max_tokens)) for text in held]

    def recall(
        self, state: EpisodicState, query: str, limit: int = 5, **where: Unpack[Where]
    ) -> list[Episode]:
        """The episodes that best match `query`, best first."""
        if not isinstance(limit, numbers.Integral) or limit < 1:
            raise InputError(f"limit must be at least 1, and a whole number, but is {limit!r}")
        contents = self.contents(self.select(state, **where))
        _, scope, found, _ = recall.recall(self._index, contents, query)
        places = [place for place in contents.places if scope.allowed[place]]
        best = np.lexsort((contents.order[places], found.chances[places]))[::-1][:limit]
        return [contents.episode(places[i], found.score(places[i])) for i in best]

    def episodes(self, state: EpisodicState, **where: Unpack[Where]) -> list[Episode]:
        """All that the state holds, oldest first."""
        contents = self.contents(self.select(state, **where))
        return [contents.episode(place) for place in contents.places]

    def sources(self, state: EpisodicState) -> set[str]:
        return set(self._rows(state).labels[:, labels.SOURCE]) - {""}

    def select(self, state: EpisodicState, **where: Unpack[Where]) -> EpisodicState:
        """Only what is from a `source`, by a `speaker`, or `since` or `until` a date."""
        if all(limit is None for limit in where.values()):
            return state
        rows = self._rows(state)
        return _repacked(state, packing.take(rows, labels.selected(rows.labels, **where)))

    def forget(
        self,
        state: EpisodicState,
        ids: Iterable[int] | int | None = None,
        source: PathLike | None = None,
    ) -> EpisodicState:
        """The state without those episodes, or all from that source, and with no trace of them."""
        if (ids is None) == (source is None):
            raise InputError("say what to forget: either ids or a source")
        rows = self._rows(state)
        gone = labels.selected(rows.labels, source=source) if ids is None else _having(rows, ids)
        return _repacked(state, editing.without_trace(rows, gone))

    def forget_in_file(
        self, path: PathLike, ids: Iterable[int], sources: Iterable[PathLike]
    ) -> list[Episode]:
        """Forgets those episodes and all from those sources, or else nothing. Returns what went."""
        with self._writing(path) as (file, state):
            named = [each.id for name in sources for each in self.episodes(state, source=name)]
            wanted = dict.fromkeys([*ids, *named])
            self._save_state(self.forget(state, wanted), file)
        return [each for each in self.episodes(state) if each.id in wanted]

    def merge(
        self,
        state: EpisodicState,
        other: EpisodicState,
        *more: EpisodicState,
        evict: bool = False,
        state_bytes: int | None = None,
    ) -> EpisodicState:
        """One state, as large as the largest, with the episodes of all in order of time.

        Those of `state` keep their ids, and come first on a tie. An episode without a date takes
        that of the one before it.
        """
        rows, written = self._rows(state), int(state.written)
        size = self._size_of(state_bytes, state, other, *more)
        for each in (other, *more):
            rows = editing.merged(rows, self._rows(each), int(rows.serial.max(initial=written)))
        if not evict:
            update.require_room(rows, size)
        return _written(rows, size, written).state

    def ranker(self, texts: Sequence[str]) -> Callable[[str], np.ndarray]:
        """A function from a query to a score for each text: that of its best sentence."""
        numbered = [LabelledText(text, source=str(number)) for number, text in enumerate(texts)]
        rows = adding.with_texts(self.backbone.tokenizer, self._rows(self._blank(0)), 0, numbered)
        rows = self._index.with_keys(rows, 0)
        size = bucket(packing.slots_needed(rows), 256)  # Recall is compiled for each size.
        contents = self.contents(packing.pack(rows, size, 0))
        owners = rows.labels[rows.part == 0, labels.SOURCE].astype(int)

        def scores(query: str) -> np.ndarray:
            best = np.full(len(texts), NOTHING)
            if len(owners) and normalize(query):
                asked = self._index.query(query), recall.scope_of(contents, query)
                chances = recall.search(self._index, contents, *asked).chances
                np.maximum.at(best, owners, chances[contents.places])
            return best

        return scores

    def chat(
        self,
        state: EpisodicState,
        messages: Sequence[Mapping[str, str]],
        model: Model = None,
        *,
        max_tokens: int = REPLY_TOKENS,
        on_text: Listener | None = None,
    ) -> str:
        """A chat model's reply to the last message, given what is recalled. It writes nothing.

        Args:
            messages: Each has a `role` and a `content`, and the last is the user's.
            model: A name or a folder, loaded once, or a loaded one. By default SmolLM2-360M.
            on_text: Called with each piece of the reply as it comes.
        """
        return self.chatter.reply(self._checked(state), messages, model, max_tokens, on_text)

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"holds": "token ids", "slots": self.size}

    @functools.cached_property
    def answerer(self) -> Answerer:
        return Answerer(self.config, self.backbone, self.network)

    @functools.cached_property
    def chatter(self) -> Chat:
        return Chat(self.answerer)

    def contents(self, state: EpisodicState) -> Contents:
        return Contents(self._checked(state), self.backbone.tokenizer)

    @property
    def _dimensions(self) -> tuple[int, int]:
        return self.config.key_dim, self.backbone.config.vocab_size

    def _blank(self, size: int) -> EpisodicState:
        return slots.blank_state(size, *self._dimensions)

    @property
    def _index(self) -> Index:
        return self.answerer.index

    def _rows(self, state: EpisodicState) -> SlotTable:
        return packing.unpack(self._checked(state))

    def _size_of(self, state_bytes: int | None, *states: EpisodicState) -> int:
        if state_bytes is None:
            return max(len(self._checked(state).slots.serial) for state in states)
        return slots.size_within(state_bytes, *self._dimensions)

    @staticmethod
    def _build_config(
        values: dict[str, Any], rule: str | type[ops.Rule] | None, options: Mapping[str, Any] | None
    ) -> EpisodicConfig:
        if rule or options:
            raise InputError("that is an episodic memory, which has no choice of rule")
        return settings.build(EpisodicConfig, values)

    @staticmethod
    def _abstract_network(config: EpisodicConfig, backbone: Backbone) -> EpisodicNetwork:
        return abstract_network(config, backbone.decoder)

    def _is_state(self, state: Any) -> bool:
        def forms(tree: Any) -> Any:
            return [(np.shape(x), getattr(x, "dtype", None)) for x in jax.tree.leaves(tree)]

        return isinstance(state, EpisodicState) and forms(state) == forms(
            self._blank(len(state.slots.serial))
        )

    def _to_file(self, state: EpisodicState) -> tuple[storage.Arrays, dict[str, Any]]:
        header = {"format_version": packing.FORMAT_VERSION, "rule": KIND}
        return packing.to_arrays(state), header | {"size": len(state.slots.serial)}

    def _from_file(
        self, arrays: storage.Arrays, header: dict[str, Any], path: Path
    ) -> EpisodicState:
        written_by = header["fingerprint"]
        if written_by == self.fingerprint or (written_by, self.backbone.digest) != weights.REPLACED:
            storage.check_header(header, {"fingerprint": self.fingerprint}, path)
            return packing.from_arrays(arrays, header, path)
        state = packing.from_arrays(arrays, header, path)
        rows = packing.unpack(state)
        rows = rows._replace(key=self._blank(len(rows.key)).slots.key)
        if len(rows.key) > _SLOW_TO_MIGRATE:
            logger.warning("Making new keys for %s. Its next change will save them.", path)
        return _repacked(state, self._index.with_keys(rows, 0))


def _written(rows: SlotTable, size: int, before: int) -> Written:
    state, evicted = update.stored(rows, size, before)
    if evicted:
        logger.warning("The state is full, and evicted the %d sentences of least worth.", evicted)
    serial, part, ids = jax.device_get((state.slots.serial, state.slots.part, state.slots.id))
    return Written(state, ids[(serial > before) & (part == 0)].tolist(), evicted)


def _repacked(state: EpisodicState, rows: SlotTable) -> EpisodicState:
    return packing.pack(rows, len(state.slots.serial), int(state.written))


def _having(rows: SlotTable, ids: Iterable[int] | int) -> np.ndarray:
    wanted = list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
    if not wanted:
        raise InputError("ids is empty, so there is nothing to forget")
    known = set(rows.id.tolist())
    for id_ in wanted:
        if isinstance(id_, bool) or not isinstance(id_, numbers.Integral) or id_ not in known:
            raise InputError(f"the state holds no episode with the id {id_!r}")
    return np.isin(rows.id, wanted)
