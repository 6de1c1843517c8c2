"""Chat from a state, with a model that need not know of the memory."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, runtime_checkable

from jaxmem.backbone import load_backbone
from jaxmem.backbone.tokenizer import Message
from jaxmem.errors import InputError
from jaxmem.memory.episodic import prompt
from jaxmem.memory.episodic.answering import Answerer
from jaxmem.memory.episodic.notes import NoteTaker
from jaxmem.memory.episodic.slots import EpisodicState

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
REPLY_TOKENS = 256

_TURN_TOKENS = 256  # Of a turn that recall looks at.
_MAY_REPEAT = 3  # Words, as in "Yes, it is."


@runtime_checkable
class ChatModel(Protocol):
    """All that a chat needs of a model. A `Backbone` is one."""

    @property
    def window(self) -> int:
        """The most tokens in a prompt and its reply."""

    def count_tokens(self, text: str) -> int:
        """An estimate will do, if it errs on the high side."""

    def reply(self, messages: Sequence[Message], max_tokens: int) -> Iterator[str]:
        """The assistant's next message, in pieces as they come."""


Model = str | os.PathLike[str] | ChatModel | None
Listener = Callable[[str], object]


class Chat:
    def __init__(self, answerer: Answerer) -> None:
        self._note_taker, self._backbone = NoteTaker(answerer), answerer.backbone
        self._kept: dict[str, ChatModel] = {}

    def model(self, model: Model) -> ChatModel:
        """Loads one that is named. Only the latest is kept, since each takes gigabytes."""
        if isinstance(model, ChatModel):
            return model
        if not isinstance(model, str | os.PathLike | None):
            raise InputError(f"model must be a name, a folder or a loaded model, not {model!r:.60}")
        name = DEFAULT_MODEL if model is None else os.fspath(model)
        if name == self._backbone.name:
            return self._backbone
        if name not in self._kept:
            self._kept.clear()
            self._kept[name] = load_backbone(name)
        return self._kept[name]

    def reply(
        self,
        state: EpisodicState,
        messages: Sequence[Message],
        model: Model,
        max_tokens: int,
        on_text: Listener | None,
    ) -> str:
        system, messages = prompt.recent(messages)
        model = self.model(model)
        room, count = prompt_room(model, max_tokens), model.count_tokens
        turns = [each["content"] for each in messages if each["role"] == "user"]
        turns = [prompt.clipped(turn, count, _TURN_TOKENS) for turn in turns]
        notes, pieces = self._note_taker.notes(state, turns), []

        def reply_to(some: Sequence[Message]) -> Iterator[str]:
            return model.reply(prompt.prompt(system, some, notes, count, room), max_tokens)

        for piece in _unless_repeated(reply_to, messages):
            pieces.append(piece)
            if on_text:
                on_text(piece)
        return "".join(pieces)


def _unless_repeated(
    reply_to: Callable[[Sequence[Message]], Iterator[str]], messages: Sequence[Message]
) -> Iterator[str]:
    """A small model copies its own earlier replies. One that does is asked again without them."""
    held, earlier = (
        "",
        [
            reply["content"].strip()
            for asked, reply in itertools.pairwise(messages)
            if reply["role"] == "assistant" and asked != messages[-1]
            if len(reply["content"].split()) > _MAY_REPEAT
        ],
    )
    for piece in (pieces := iter(reply_to(messages))):
        said = (held := held + piece).strip()
        if not any(each.startswith(said) for each in earlier):
            yield held
            yield from pieces
            return
    if held:
        yield from reply_to(messages[-1:]) if held.strip() in earlier else [held]


def prompt_room(model: ChatModel, max_tokens: int) -> int:
    """The tokens that a prompt may have before a reply of `max_tokens`."""
    if not isinstance(max_tokens, int) or max_tokens < 1:
        raise InputError(f"max_tokens must be at least 1, but is {max_tokens!r}")
    if model.window - max_tokens < prompt.FEWEST_TOKENS:
        raise InputError(
            f"max_tokens is {max_tokens}, but the chat model has {model.window} positions, "
            f"and a prompt needs {prompt.FEWEST_TOKENS} of them"
        )
    return min(model.window - max_tokens, prompt.MOST_TOKENS)
