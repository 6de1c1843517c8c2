"""A chat that writes the user's turns to a state file."""

import collections
import datetime
import gc
import os
from typing import Unpack

from jaxmem.backbone.tokenizer import Message
from jaxmem.errors import InputError
from jaxmem.memory.episodic.chat import REPLY_TOKENS, Listener, Model, prompt_room
from jaxmem.memory.episodic.memory import EpisodicMemory
from jaxmem.memory.episodic.prompt import EARLIER_MESSAGES
from jaxmem.memory.episodic.speakers import USER
from jaxmem.memory.memory import State, WriteOptions
from jaxmem.text.normalizing import normalize

SOURCE = "chat"


class Conversation:
    """What `jaxmem chat` runs. It keeps no state between turns, so others may change the file."""

    def __init__(
        self,
        memory: EpisodicMemory,
        path: str | os.PathLike[str],
        model: Model = None,
        max_tokens: int = REPLY_TOKENS,
        **options: Unpack[WriteOptions],
    ) -> None:
        if not isinstance(memory, EpisodicMemory):
            raise InputError("only an episodic memory can chat; use the memory `episodic`")
        self._memory, self._path, self._max_tokens = memory, path, max_tokens
        self._options = options
        self._model = memory.chatter.model(model)
        prompt_room(self._model, max_tokens)  # Refused now, and not after a turn is written.
        self._earlier: collections.deque[Message] = collections.deque(maxlen=EARLIER_MESSAGES)

    def turn(self, text: str, on_text: Listener | None = None) -> str:
        """The reply to `text`, which is on disk before any of the reply is given."""
        message = {"role": "user", "content": text}
        reply = self._memory.chat(
            self._write(text),
            [*self._earlier, message],
            self._model,
            max_tokens=self._max_tokens,
            on_text=on_text,
        )
        self._earlier += message, {"role": "assistant", "content": reply}
        # The collector counts objects, not bytes: it would let many turns' arrays pile up.
        gc.collect(1)
        return reply

    def _write(self, text: str) -> State:
        """Returns the state before, in which a turn cannot be the evidence for itself."""
        if not isinstance(text, str) or not normalize(text):
            raise InputError(f"a turn must be some text, not {text!r:.60}")
        before = []

        def change(state: State) -> State:
            before.append(state)
            return self._memory.write(
                state, text, USER, datetime.date.today(), SOURCE, **self._options
            )

        self._memory.update_file(self._path, change)
        return before[0]
