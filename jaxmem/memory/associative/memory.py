"""`AssociativeMemory`, whose state holds only vectors."""

import dataclasses
import functools
import logging
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Unpack

import jax

from jaxmem import ops, settings
from jaxmem.backbone import Backbone, Completion
from jaxmem.errors import InputError
from jaxmem.memory import storage
from jaxmem.memory.associative import answering, writing
from jaxmem.memory.associative.config import AssociativeConfig
from jaxmem.memory.associative.layout import Layout
from jaxmem.memory.associative.network import Network, abstract_network
from jaxmem.memory.memory import Memory, State, WriteOptions, Written, checked_texts
from jaxmem.memory.progress import with_progress
from jaxmem.memory.sources import LabelledText
from jaxmem.ops.registry import name_rule
from jaxmem.ops.rule import check_state, initial_params, learns, static_part, with_params
from jaxmem.text.tokens import Chunker, Tokens, tokenize

logger = logging.getLogger(__name__)

_PROMPT_TOKENS = 512
_RULE_PARAMS = "learned.rule_params"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class AssociativeMemory(Memory):
    """It compresses what it reads, so it forgets by interference, and no text can be had back."""

    config: AssociativeConfig
    network: Network

    decoding: ClassVar = {"decoding": "greedy"}
    answer_tokens = 32
    _refusal = (
        "an associative memory, which holds only vectors and no sentences or labels; "
        "use the memory `episodic`"
    )

    def __post_init__(self) -> None:
        _ = self.rule  # A size or an option that the rule refuses should not wait for a write.

    @functools.cached_property
    def rule(self) -> ops.Rule:
        return with_params(self.config.make_rule(), self.network.learned.rule_params)

    @property
    def state_bytes(self) -> int:
        return ops.state_bytes(self.rule)

    @property
    def chunk_tokens(self) -> int:
        return self.config.chunk_tokens

    def empty(self) -> State:
        return self.rule.init()

    def add(
        self,
        state: State,
        texts: Sequence[LabelledText],
        *,
        state_file: Path | None = None,
        **options: Unpack[WriteOptions],
    ) -> Written:
        """Keeps no labels: those that come with a file are dropped, and any other is refused."""
        if any(each != LabelledText(each.text) for each in texts if not each.file):
            self._refuse()
        updates = (
            update
            for text, *_ in texts
            for update in with_progress(self._chunker.sentences(text), text, lambda x: x.text)
        )
        return Written(self._reported(self._write(state, updates), **options))

    def write_chunks(
        self, state: State, texts: Iterable[str], **options: Unpack[WriteOptions]
    ) -> State:
        """With one update for each text that `fits`."""
        return self._reported(self.feed(state, checked_texts(texts)), **options)

    def feed(self, state: State, chunks: Iterable[str]) -> State:
        return self._write(state, (each for text in chunks for each in self._chunker.pieces(text)))

    def fits(self, text: str) -> bool:
        return len(self._chunker.pieces(text)) <= 1

    def occupancy(self, state: State) -> float | None:
        share = self.rule.occupancy(state)
        return None if share is None else round(float(share), 6)  # So that full is exactly 1.

    def answer(
        self, states: Sequence[State], questions: Sequence[str], max_tokens: int = 32
    ) -> list[Completion]:
        self._check_questions(states, questions, max_tokens)
        prompts = [self._prompt(question) for question in questions]
        rule, allowance = static_part(self.rule), min(max_tokens, self.chunk_tokens)
        return answering.answer(self.backbone, self.network, rule, states, prompts, allowance)

    def log_likelihoods(
        self, states: Sequence[State], questions: Sequence[str], answers: Sequence[str]
    ) -> list[float]:
        """The token that ends an answer counts, as it does in training."""
        self._check_questions(states, questions, 1)
        prompts = [self._prompt(question) for question in questions]
        said = [tokenize(self.backbone.tokenizer, x).ids + self._layout.end for x in answers]
        parts = self.backbone, self.network, static_part(self.rule)
        return answering.log_likelihoods(*parts, states, prompts, said)

    def describe(self) -> dict[str, Any]:
        implementation = self.config.implementation(self.backbone.placement.size)
        return super().describe() | {"implementation": implementation}

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(f"this is {self._refusal}")

    recall = episodes = select = forget = merge = chat = _refuse

    def _reported(
        self, state: State, evict: bool = False, append: bool = True, **others: Any
    ) -> State:
        if any(others.values()):
            self._refuse()
        if not evict and self.occupancy(state) == 1:
            logger.warning(
                "The state is full, so writing evicts some of what it held, which is then lost. "
                "To keep it all, divide the text among several states."
            )
        return state

    @functools.cached_property
    def _layout(self) -> Layout:
        return Layout.of(self.backbone)

    @property
    def _chunker(self) -> Chunker:
        return self._layout.chunker(self.backbone.tokenizer, self.chunk_tokens)

    def _write(self, state: State, updates: Iterable[Tokens]) -> State:
        chunks = (self._layout.chunk(update.ids) for update in updates)
        parts = (self.backbone.decoder, self.network, self.rule, self._checked(state))
        return writing.write(*parts, chunks, self.chunk_tokens, self.backbone.placement)

    def _prompt(self, question: str) -> list[int]:
        tokens = tokenize(self.backbone.tokenizer, question)
        if not tokens.text:
            raise InputError("the question is empty")
        if len(ids := self._layout.prompt(tokens.ids)) > _PROMPT_TOKENS:
            raise InputError(f"a question may have {_PROMPT_TOKENS} tokens, not {len(ids)}")
        return ids

    @staticmethod
    def _build_config(
        values: dict[str, Any], rule: str | type[ops.Rule] | None, options: Mapping[str, Any] | None
    ) -> AssociativeConfig:
        name = rule if rule is None or isinstance(rule, str) else name_rule(rule)
        if name not in (None, values["rule"]):
            values = values | {"rule": name, "rule_options": {}}
        if options is not None:
            values = values | {"rule_options": options}
        return settings.build(AssociativeConfig, values)

    @staticmethod
    def _abstract_network(config: AssociativeConfig, backbone: Backbone) -> Network:
        return abstract_network(config, backbone.config.hidden_size)

    @staticmethod
    def _suited(config: AssociativeConfig, arrays: storage.Arrays) -> storage.Arrays:
        """With the parameters of the rule in `config`, which need not be the one that trained."""
        stored = {name: x for name, x in arrays.items() if name.startswith(_RULE_PARAMS)}
        if not learns(rule := config.make_rule()):
            return {name: x for name, x in arrays.items() if name not in stored}
        initial = storage.named_arrays({_RULE_PARAMS: initial_params(rule, jax.random.key(0))})
        if not stored:
            logger.warning("The rule %s was not trained with these weights.", config.rule)
            return arrays | initial
        if (had := _shapes(stored)) != (wanted := _shapes(initial)):
            raise InputError(
                f"this memory learnt rule parameters of the shapes {had}, but {config.rule} of "
                f"size {rule.size} takes {wanted}; load it with the rule and state_bytes that it "
                "was trained with, or train another with it as init_from"
            )
        return arrays

    def _is_state(self, state: Any) -> bool:
        try:
            check_state(self.rule, state)
        except InputError:
            return False
        return True

    def _to_file(self, state: State) -> tuple[storage.Arrays, dict[str, Any]]:
        return storage.named_arrays(state), {"rule": self.config.rule, "size": self.rule.size}

    def _from_file(self, arrays: storage.Arrays, header: dict[str, Any], path: Path) -> State:
        ours = {"fingerprint": self.fingerprint, "rule": self.config.rule, "size": self.rule.size}
        storage.check_header(header, ours, path)
        return storage.fill(jax.eval_shape(self.rule.init), arrays, path)


def _shapes(params: storage.Arrays) -> dict[str, tuple[int, ...]]:
    return {name.removeprefix(f"{_RULE_PARAMS}."): x.shape for name, x in params.items()}
