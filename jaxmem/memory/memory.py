"""The `Memory` object: text in, answers out."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxmem import ops, settings
from jaxmem.backbone import Backbone, Completion
from jaxmem.errors import InputError
from jaxmem.files import sole_writer, user_path
from jaxmem.memory import storage, weights
from jaxmem.memory.associative.config import MemoryConfig
from jaxmem.memory.associative.kind import Associative
from jaxmem.memory.associative.network import abstract_network
from jaxmem.memory.episodic import editing
from jaxmem.memory.episodic import network as episodic_network
from jaxmem.memory.episodic.chat import REPLY_TOKENS, Listener, Model
from jaxmem.memory.episodic.config import EpisodicConfig
from jaxmem.memory.episodic.contents import Episode
from jaxmem.memory.episodic.kind import Episodic, Time
from jaxmem.memory.kind import Kind, State
from jaxmem.ops.registry import name_rule
from jaxmem.text.words import UNKNOWN

_ANSWER_TOKENS, _EPISODIC_ANSWER_TOKENS = 32, 512


class Memory:
    """A trained memory on its backbone. It holds no text: that goes into states, which you keep.

    An episodic memory's state holds token ids, and an associative one's only vectors.

    >>> memory = Memory.load("episodic")
    >>> state = memory.write(memory.empty(), "Project Kestrel uses Python 3.11.")
    >>> memory.ask(state, "What does Project Kestrel use?")
    """

    def __init__(
        self, config: MemoryConfig | EpisodicConfig, backbone: Backbone, network: Any
    ) -> None:
        self.config: Any = config
        self.backbone = backbone
        self.network = network
        self._rule: ops.Rule | None = None
        self.kind = self._new_kind()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        # `kind` holds these too, and would go on with the old ones.
        if name in ("config", "backbone", "network", "_rule") and "kind" in vars(self):
            self.kind = self._new_kind()
            vars(self).pop("_state_header", None)

    def _new_kind(self) -> Kind:
        if isinstance(self.config, EpisodicConfig):
            return Episodic(self.config, self.backbone, self.network)
        return Associative(self.config, self.backbone, self.network, self._rule)

    @classmethod
    def load(
        cls,
        name_or_path: str | os.PathLike[str],
        *,
        state_bytes: int | None = None,
        rule: str | type[ops.Rule] | None = None,
        rule_options: Mapping[str, Any] | None = None,
        backbone: str | Backbone | None = None,
        dtype: str = "float32",
        devices: int = 1,
        shard_weights: bool = False,
    ) -> "Memory":
        """Loads a shipped memory by name, an exported folder or a training workdir.

        Args:
            state_bytes: Another size of state for the same weights.
            rule: Another update rule for the same associative weights, which were not trained for
                it: a name, or a class of your own.
            rule_options: Values for the rule's own fields, in place of the recorded ones.
            backbone: Where the memory's backbone is, if it has moved, or one that is loaded
                already. It must be the same model.
            dtype, devices, shard_weights: As `load_backbone` takes them. A state stays as it is.
        """
        path = weights.find(name_or_path)
        arrays, header = storage.load(path, "memory")
        name = backbone.name if isinstance(backbone, Backbone) else backbone
        if (is_episodic := "kind" in header["config"]) and (rule or rule_options):
            raise InputError(f"{name_or_path} is an episodic memory, which has no choice of rule")
        if rule is not None and not isinstance(rule, str):
            rule = name_rule(rule)
        if rule_options is None and rule not in (None, header["config"].get("rule")):
            rule_options = {}
        changes = {
            "state_bytes": state_bytes,
            "rule": rule,
            "rule_options": rule_options,
            "backbone": name,
        }
        values = header["config"] | {key: new for key, new in changes.items() if new is not None}
        config: Any = settings.build(EpisodicConfig if is_episodic else MemoryConfig, values)
        if not isinstance(backbone, Backbone):
            loading = {"dtype": dtype, "devices": devices, "shard_weights": shard_weights}
            backbone = weights.fetch_backbone(config.backbone, header, **loading)
        weights.check_backbone(backbone, header, path)
        arrays = {name: array.astype(np.float32) for name, array in arrays.items()}
        shapes = (
            episodic_network.abstract_network(config, backbone.decoder)
            if is_episodic
            else abstract_network(config, backbone.config.hidden_size)
        )
        return cls(config, backbone, storage.fill(shapes, arrays, path))

    def save(self, folder: str | os.PathLike[str], *, half: bool = False) -> None:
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

    def empty(self) -> State:
        """The state before anything is written."""
        return self.kind.empty()

    def write(
        self,
        state: State,
        text: str,
        speaker: str | None = None,
        time: Time | None = None,
        source: str | None = None,
    ) -> State:
        """The state after `text`, of any length, with one update for each sentence.

        The first write that finds no more room logs a warning. An episodic memory keeps the labels
        with each sentence. Without them, it takes speakers and times from lines like "Ann: ...".

        Args:
            time: A date, or text that spells one with its year.
            source: Any name, by which the text can be cited and forgotten.
        """
        if not isinstance(text, str):
            raise InputError(f"write takes text, not {type(text).__name__}")
        if speaker is time is source is None:
            return self.kind.write(self._checked(state), text)
        episodic = self.episodic("keep a speaker, a time or a source")
        return episodic.write(self._checked(state), text, speaker, time, source)

    def write_chunks(self, state: State, texts: Iterable[str]) -> State:
        """The state after one update for each text, or several for one that does not `fit`."""
        if isinstance(texts, str):
            raise InputError("write_chunks takes a list of texts; for one text, use write")
        return self.kind.write_chunks(self._checked(state), texts)

    def ask(self, state: State, question: str) -> str:
        """The answer from `state` alone, or "unknown", as for a reply that never came to an end."""
        allowance = _EPISODIC_ANSWER_TOKENS if self.is_episodic else _ANSWER_TOKENS
        [reply] = self.answer([state], [question], allowance)
        return UNKNOWN if reply.truncated or not reply.text else reply.text

    def answer(
        self, states: Sequence[State], questions: Sequence[str], max_tokens: int = _ANSWER_TOKENS
    ) -> list[Completion]:
        """Replies in batches, with one state for each question.

        Unlike `ask`, this gives a reply that ran out of tokens as it is, marked `truncated`. An
        episodic memory's are `Answer`s, with a `confidence` and the `episodes` behind them.
        """
        if len(states) != len(questions):
            raise InputError(f"got {len(states)} states for {len(questions)} questions")
        if max_tokens < 1:
            raise InputError(f"max_tokens must be at least 1, but is {max_tokens}")
        return list(self.kind.answer(list(map(self._checked, states)), questions, max_tokens))

    def recall(self, state: State, query: str, limit: int = 5) -> list[Episode]:
        """The episodes that best match `query`, best first."""
        return self.episodic("recall episodes").recall(self._checked(state), query, limit)

    def episodes(self, state: State) -> list[Episode]:
        """All that the state holds, oldest first."""
        return self.episodic("list what it holds").episodes(self._checked(state))

    def forget(
        self, state: State, ids: Iterable[int] | int | None = None, source: str | None = None
    ) -> State:
        """The state without those episodes, or all from that source, and with no trace of them."""
        self.episodic("forget on request")
        return editing.forget(self._checked(state), ids, source)

    def merge(self, state: State, other: State) -> State:
        """One state with the episodes of both in order of time, under new ids.

        An episode without a date takes that of the one before it. On a tie, `state` comes first.
        """
        return self.episodic("merge states").merge(self._checked(state), self._checked(other))

    def chat(
        self,
        state: State,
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
        chat = self.episodic("chat").chat
        return chat.reply(self._checked(state), messages, model, max_tokens, on_text)

    def save_state(self, state: State, path: str | os.PathLike[str]) -> None:
        """Writes `state` to a file, replacing it in one step."""
        with sole_writer(file := user_path(path)):
            self._save_state(state, file)

    def load_state(self, path: str | os.PathLike[str]) -> State:
        """Reads a state that this memory saved."""
        arrays, header = storage.load(user_path(path), "state")
        for key, ours in self._state_header.items():
            if header[key] != ours:
                advice = "; load the memory with the state_bytes it was made with" * (key == "size")
                raise InputError(
                    f"{path} belongs to another memory: its {key} is {header[key]}, not {ours}"
                    + advice
                )
        return self.kind.from_arrays(arrays, Path(path))

    def update_file(self, path: str | os.PathLike[str], change: Callable[[State], State]) -> State:
        """Applies `change` to a state file, new or not. Writers take turns, so none loses text."""
        with sole_writer(file := user_path(path).resolve()):
            state = change(self.load_state(file) if file.exists() else self.empty())
            self._save_state(state, file)
        return state

    def write_to_file(self, path: str | os.PathLike[str], texts: Iterable[str]) -> State:
        """Adds texts to a state file, as `update_file` does."""
        texts = [texts] if isinstance(texts, str) else texts
        return self.update_file(path, lambda state: functools.reduce(self.write, texts, state))

    @property
    def is_episodic(self) -> bool:
        return isinstance(self.kind, Episodic)

    @property
    def rule(self) -> ops.Rule:
        """An associative memory's update rule."""
        if not isinstance(self.kind, Associative):
            raise AttributeError("an episodic memory has no update rule to choose")
        return self.kind.rule

    @rule.setter
    def rule(self, rule: ops.Rule) -> None:
        if self.is_episodic:
            raise AttributeError("an episodic memory has no update rule to choose")
        self._rule = rule

    @property
    def chunk_tokens(self) -> int:
        return self.kind.chunk_tokens

    @property
    def state_bytes(self) -> int:
        return self.kind.state_bytes

    def fits(self, text: str) -> bool:
        """Whether `text` makes a single update."""
        return self.kind.fits(text)

    def occupancy(self, state: State) -> float | None:
        """The share of slots in use, or None for a dense state."""
        return self.kind.occupancy(state)

    def describe(self) -> dict[str, Any]:
        """What identifies this memory in results."""
        return self.config.record() | {
            "backbone_revision": self.backbone.revision,
            "fingerprint": self._state_header["fingerprint"],
            "state_bytes": self.state_bytes,
            **self.kind.describe(),
        }

    def episodic(self, to: str) -> Episodic:
        """`kind`, or a refusal that says what an associative memory cannot be used `to` do."""
        if not isinstance(self.kind, Episodic):
            raise InputError(
                f"an associative memory holds only vectors, so it cannot {to}; "
                "use the memory `episodic`"
            )
        return self.kind

    @functools.cached_property
    def _state_header(self) -> dict[str, Any]:
        fingerprint = storage.digest(storage.named_arrays(self.network), {})
        return {"fingerprint": fingerprint, **self.kind.state_header}

    def _save_state(self, state: State, file: Path) -> None:
        storage.save(file, "state", self.kind.to_arrays(self._checked(state)), self._state_header)

    def _checked(self, state: State) -> State:
        if not self.kind.is_state(state):
            raise InputError("that is not a state of this memory; start from memory.empty()")
        return state
