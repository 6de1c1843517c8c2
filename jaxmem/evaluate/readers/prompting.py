"""Asking a plain backbone about a context, reading what several prompts share only once."""

import collections
import dataclasses
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxmem.errors import InputError
from jaxmem.evaluate.readers.reader import Reply
from jaxmem.text.tokens import common_length

if TYPE_CHECKING:
    from jaxmem.backbone import Backbone, Prefix

# Reading this many tokens again costs about as much as decoding in a batch of one's own.
_WORTH_SHARING = 512
_MAY_MERGE = 2


@dataclasses.dataclass(frozen=True)
class Prompts:
    """How a context is put to a chat model. A template has `{context}`, then `{question}`.

    Attributes:
        question: The template for a question about one fact.
        recital: The template for a request to restate everything.
        system: The system message, or None for the model's own.
    """

    question: str = "{context}\n\nQuestion: {question}\nAnswer in one short sentence."
    recital: str = "{context}\n\n{question}"
    system: str | None = None

    def __post_init__(self) -> None:
        for name, template in (("question", self.question), ("recital", self.recital)):
            if re.findall(r"\{(context|question)\}", template) != ["context", "question"]:
                raise InputError(
                    f"the {name} prompt needs {{context}} and then {{question}}, once each, "
                    f"but is {template!r}"
                )


class _Prefilled(NamedTuple):
    ids: list[int]
    prefix: "Prefix | None"


class Prompter:
    """Remembers the last context that it read, and extends it if the next one starts the same."""

    def __init__(self, backbone: "Backbone", system: str | None) -> None:
        self._backbone = backbone
        self._system = system
        self._last = _Prefilled([], None)

    @property
    def window(self) -> int:
        return self._backbone.window

    @property
    def bytes_per_token(self) -> int:
        return self._backbone.kv_bytes_per_token

    def count(self, text: str) -> int:
        return self._backbone.count_tokens(text)

    def describe(self) -> dict[str, Any]:
        return describe_backbone(self._backbone)

    def ask(
        self, template: str, pairs: Sequence[tuple[str, str]], max_tokens: int, *, together: bool
    ) -> list[Reply]:
        """Replies to pairs of a context and a question.

        Args:
            together: Decode different contexts in one batch however long they are, which pays
                when the replies are long too.
        """
        head, rest = template.split("{context}")
        by_context = collections.defaultdict(list)
        for context, question in dict.fromkeys(pairs):  # Greedy replies to equal prompts are equal.
            by_context[context].append(question)

        replies: dict[tuple[str, str], Reply] = {}
        batches: dict[str, dict[tuple[str, str], list[int]]] = collections.defaultdict(dict)
        for context, questions in by_context.items():
            size = self._backbone.tokenizer.count(context)
            if size + max_tokens > self._backbone.config.max_positions:
                replies |= {(context, q): Reply("", out_of_range=True) for q in questions}
                continue
            alone = len(by_context) == 1 or (
                not together and size * len(questions) >= _WORTH_SHARING
            )
            for question in questions:
                ids = self._ids(head + context + rest.replace("{question}", question))
                if len(ids) + max_tokens > self._backbone.config.max_positions:
                    replies[context, question] = Reply("", out_of_range=True)
                else:
                    batches[head + context if alone else head][context, question] = ids

        for shared_text, prompts in batches.items():
            generated = self._generate(shared_text, list(prompts.values()), max_tokens)
            replies.update(zip(prompts, generated, strict=True))
        return [replies[pair] for pair in pairs]

    def _generate(self, shared_text: str, prompts: list[list[int]], max_tokens: int) -> list[Reply]:
        # Tokens can merge across the end of the shared text, so whole prompts are tokenised and
        # then split a little before they part, where a longer context will have the same tokens.
        length = max(common_length([self._ids(shared_text), *prompts]) - _MAY_MERGE, 0)
        prefix = self._prefill(prompts[0][:length])
        completions = self._backbone.generate(
            [ids[length:] for ids in prompts], max_tokens, prefix=prefix
        )
        return [
            Reply(completion.text, completion.tokens, len(ids), completion.truncated)
            for completion, ids in zip(completions, prompts, strict=True)
        ]

    def _prefill(self, ids: list[int]) -> "Prefix | None":
        if ids[: len(self._last.ids)] != self._last.ids:
            self._last = _Prefilled([], None)
        if new := ids[len(self._last.ids) :]:
            self._last = _Prefilled(ids, self._backbone.prefill(new, self._last.prefix))
        return self._last.prefix

    def _ids(self, text: str) -> list[int]:
        return self._backbone.tokenizer.chat(text, self._system)


def describe_backbone(backbone: "Backbone") -> dict[str, Any]:
    return {
        "model": backbone.name,
        "revision": backbone.revision,
        "weights_digest": backbone.full_digest,
        "dtype": str(backbone.decoder.dtype),
    }
