"""`Memory`, the interface that both kinds implement: text in, answers out."""

import abc
import contextlib
import dataclasses
import datetime
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypedDict, Unpack, cast

import numpy as np

from jaxmem import ops
from jaxmem.backbone import Backbone, Completion
from jaxmem.errors import InputError
from jaxmem.files import sole_writer, user_path
from jaxmem.memory import storage, weights
from jaxmem.memory.sources import LabelledText, read_files
from jaxmem.text.words import UNKNOWN

State = Any
"""A pytree of arrays of a fixed size. No method changes one."""

PathLike = str | os.PathLike[str]


class WriteOptions(TypedDict, total=False):
    """Without these, an episodic memory refuses a write that would lose anything.

    Attributes:
        evict: Lets a full state forget what is least worth keeping.
        state_bytes: The size that the state is to have from now on.
        replace: Forgets what the state holds from the same source and the new text lacks.
        append: Keeps what an edited file no longer has.
    """

    evict: bool
    state_bytes: int | None
    replace: bool
    append: bool


class Written(NamedTuple):
    """A state after a write, with the ids of the new episodes and the number evicted, if known."""

    state: State
    ids: list[int] | None = None
    evicted: int | None = None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Memory(abc.ABC):
    """Trained weights on their backbone. What they have read is in states, which you keep.

    >>> memory = Memory.load("episodic")
    >>> state = memory.write(memory.empty(), "Project Kestrel uses Python 3.11.")
    >>> memory.ask(state, "What does Project Kestrel use?")
    """

    config: Any
    backbone: Backbone
    network: Any

    decoding: ClassVar[Mapping[str, str]]
    """How replies are made, as results record it."""
    answer_tokens: ClassVar[int]
    """The allowance of `ask`."""

    @classmethod
    def load(
        cls,
        name_or_path: PathLike,
        *,
        state_bytes: int | None = None,
        rule: str | type[ops.Rule] | None = None,
        rule_options: Mapping[str, Any] | None = None,
        backbone: str | Backbone | None = None,
        dtype: str = "float32",
        devices: int = 1,
        shard_weights: bool = False,
    ) -> Self:
        """Loads a shipped memory by name, an exported folder or a training workdir.

        `Memory.load` opens either kind, and a subclass's `load` only its own.

        Args:
            state_bytes: Another size of state for the same weights.
            rule: Another update rule for the same associative weights, which were not trained for
                it: a name, or a class of your own.
            rule_options: Values for the rule's own fields, in place of the recorded ones.
            backbone: Where the memory's backbone is, if it has moved, or one that is loaded
                already. It must be the same model.
            dtype, devices, shard_weights: As `load_backbone` takes them. A state stays as it is.
        """
        from jaxmem.memory import AssociativeMemory, EpisodicMemory  # They import this module.

        arrays, header = storage.load(path := weights.find(name_or_path), "memory")
        kind: type[Memory] = EpisodicMemory if "kind" in header["config"] else AssociativeMemory
        if not issubclass(kind, cls):
            raise InputError(f"{Path(name_or_path).name} is {kind._refusal}")
        name = backbone.name if isinstance(backbone, Backbone) else backbone
        changes = {"state_bytes": state_bytes, "backbone": name}
        values = header["config"] | {key: new for key, new in changes.items() if new is not None}
        config = kind._build_config(values, rule, rule_options)
        if not isinstance(backbone, Backbone):
            loading = {"dtype": dtype, "devices": devices, "shard_weights": shard_weights}
            backbone = weights.fetch_backbone(config.backbone, header, **loading)
        weights.check_backbone(backbone, header, path)
        arrays = kind._suited(config, {name: x.astype(np.float32) for name, x in arrays.items()})
        network = storage.fill(kind._abstract_network(config, backbone), arrays, path)
        return cast(Self, kind(config, backbone, network))

    def save(self, folder: PathLike, *, half: bool = False) -> None:
        """Exports the memory, without its backbone, to a folder that `load` opens.

        `half` rounds the weights to float16. That makes another memory, with states of its own.
        """
        header = {
            "config": self.config.record() | {"backbone": self.backbone.name},
            **weights.backbone_record(self.backbone),
        }
        arrays = storage.named_arrays(self.network)
        if half:
            arrays = {name: array.astype(np.float16) for name, array in arrays.items()}
        storage.save(user_path(folder) / weights.WEIGHTS_FILE, "memory", arrays, header)

    @property
    @abc.abstractmethod
    def state_bytes(self) -> int:
        """The size of `empty()`."""

    @property
    @abc.abstractmethod
    def chunk_tokens(self) -> int:
        """The most tokens in one update."""

    @abc.abstractmethod
    def empty(self) -> State:
        """The state before anything is written."""

    def write(
        self,
        state: State,
        text: str,
        speaker: str | None = None,
        time: str | datetime.date | None = None,
        source: str | None = None,
        **options: Unpack[WriteOptions],
    ) -> State:
        """The state after `text`, of any length, sentence by sentence.

        An episodic memory keeps the labels, or else takes them from lines like "Ann: ...".

        Args:
            time: A date, or text that spells one with its year.
            source: Any name, by which the text can be cited and forgotten.
        """
        return self.add(state, [LabelledText(_text(text), speaker, time, source)], **options).state

    def write_chunks(
        self, state: State, texts: Iterable[str], **options: Unpack[WriteOptions]
    ) -> State:
        """The state after each of `texts` in turn."""
        return self.add(
            state, [LabelledText(text) for text in checked_texts(texts)], **options
        ).state

    def write_files(self, state: State, *paths: PathLike, **options: Unpack[WriteOptions]) -> State:
        """The state after files, and the documents in folders. Each file is its own source."""
        return self.add(state, read_files(paths), **options).state

    @abc.abstractmethod
    def add(
        self,
        state: State,
        texts: Sequence[LabelledText],
        *,
        state_file: Path | None = None,
        **options: Unpack[WriteOptions],
    ) -> Written:
        """Writes all of `texts` or none. `state_file` is where the state was loaded from."""

    @abc.abstractmethod
    def feed(self, state: State, chunks: Iterable[str]) -> State:
        """The state after one update for each chunk, or several for one that does not `fit`.

        A full state forgets, and nothing is logged. Evaluations and training write this way.
        """

    def fits(self, text: str) -> bool:
        """Whether `text` is fed whole, and not divided among several updates."""
        return True

    @abc.abstractmethod
    def occupancy(self, state: State) -> float | None:
        """The share of slots in use, or None for a dense state."""

    def ask(self, state: State, question: str) -> str:
        """The answer from `state` alone, or "unknown", as for a reply that never came to an end."""
        [reply] = self.answer([state], [question], self.answer_tokens)
        return UNKNOWN if reply.truncated or not reply.text else reply.text

    @abc.abstractmethod
    def answer(
        self, states: Sequence[State], questions: Sequence[str], max_tokens: int = 32
    ) -> Sequence[Completion]:
        """Replies, with one state for each question. One that is cut is marked `truncated`."""

    def log_likelihoods(
        self, states: Sequence[State], questions: Sequence[str], answers: Sequence[str]
    ) -> list[float] | None:
        """Each answer's mean log-likelihood per token; None if answers are not generated."""
        return None

    def recite(
        self, states: Sequence[State], requests: Sequence[str], max_tokens: int
    ) -> Sequence[Completion]:
        """Replies to requests to restate all that was written."""
        return self.answer(states, requests, max_tokens)

    def save_state(self, state: State, path: PathLike) -> None:
        """Writes `state` to a file, replacing it in one step."""
        with sole_writer(file := user_path(path)):
            self._save_state(state, file)

    def load_state(self, path: PathLike) -> State:
        """Reads a state that these weights wrote."""
        arrays, header = storage.load(file := user_path(path), "state")
        return self._from_file(arrays, header, file)

    def update_file(self, path: PathLike, change: Callable[[State], State]) -> State:
        """Applies `change` to a state file, new or not. Writers take turns, so none loses text."""
        with self._writing(path) as (file, state):
            self._save_state(state := change(state), file)
        return state

    def add_to_file(
        self, path: PathLike, texts: Sequence[LabelledText], **options: Unpack[WriteOptions]
    ) -> Written:
        """`add`, for a state file, as `update_file` does it."""
        with self._writing(path) as (file, state):
            written = self.add(state, texts, state_file=file, **options)
            self._save_state(written.state, file)
        return written

    def write_to_file(
        self, path: PathLike, texts: Iterable[str], **options: Unpack[WriteOptions]
    ) -> State:
        """Writes each of `texts` to a state file."""
        each = checked_texts([texts] if isinstance(texts, str) else texts)
        return self.add_to_file(path, list(map(LabelledText, each)), **options).state

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of the weights. A state's file carries it."""
        return storage.digest(storage.named_arrays(self.network), {})

    def describe(self) -> dict[str, Any]:
        """What identifies this memory in results."""
        return self.config.record() | {
            "backbone_revision": self.backbone.revision,
            "fingerprint": self.fingerprint,
            "state_bytes": self.state_bytes,
        }

    @contextlib.contextmanager
    def _writing(self, path: PathLike) -> Iterator[tuple[Path, State]]:
        with sole_writer(file := user_path(path).resolve()):
            yield file, self.load_state(file) if file.exists() else self.empty()

    def _save_state(self, state: State, file: Path) -> None:
        arrays, header = self._to_file(self._checked(state))
        storage.save(file, "state", arrays, {"fingerprint": self.fingerprint, **header})

    def _checked(self, state: State) -> State:
        if not self._is_state(state):
            raise InputError("that is not a state of this memory; start from memory.empty()")
        return state

    def _check_questions(
        self, states: Sequence[State], questions: Sequence[str], max_tokens: int
    ) -> None:
        if len(states) != len(questions):
            raise InputError(f"got {len(states)} states for {len(questions)} questions")
        if max_tokens < 1:
            raise InputError(f"max_tokens must be at least 1, but is {max_tokens}")
        for state in states:
            self._checked(state)

    _refusal: ClassVar[str]
    """What this kind is, for somebody who wanted the other."""

    @staticmethod
    @abc.abstractmethod
    def _build_config(
        values: dict[str, Any], rule: str | type[ops.Rule] | None, options: Mapping[str, Any] | None
    ) -> Any: ...

    @staticmethod
    @abc.abstractmethod
    def _abstract_network(config: Any, backbone: Backbone) -> Any: ...

    @staticmethod
    def _suited(config: Any, arrays: storage.Arrays) -> storage.Arrays:
        """The stored weights, for a config that the caller may have changed."""
        return arrays

    @abc.abstractmethod
    def _is_state(self, state: Any) -> bool: ...

    @abc.abstractmethod
    def _to_file(self, state: State) -> tuple[storage.Arrays, dict[str, Any]]: ...

    @abc.abstractmethod
    def _from_file(self, arrays: storage.Arrays, header: dict[str, Any], path: Path) -> State: ...


def _text(text: str) -> str:
    if not isinstance(text, str):
        raise InputError(f"write takes text, not {type(text).__name__}")
    return text


def checked_texts(texts: Iterable[str]) -> Iterator[str]:
    if isinstance(texts, str):
        raise InputError("write_chunks takes a list of texts; for one text, use write")
    return map(_text, texts)
