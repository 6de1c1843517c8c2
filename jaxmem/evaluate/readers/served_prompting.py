"""Asking a served model about a context, a few requests at a time."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from jaxmem.backbone.served import ServedModel, TooLongError
from jaxmem.evaluate.readers.reader import Reply

_AT_ONCE = 4


class ServedPrompter:
    window = bytes_per_token = None

    def __init__(self, model: ServedModel, system: str | None) -> None:
        self._model = model
        self._opening = [] if system is None else [{"role": "system", "content": system}]

    def ask(
        self, template: str, pairs: Sequence[tuple[str, str]], max_tokens: int, *, together: bool
    ) -> list[Reply]:
        head, rest = template.split("{context}")

        def reply(pair: tuple[str, str]) -> Reply:
            text = head + pair[0] + rest.replace("{question}", pair[1])
            messages = [*self._opening, {"role": "user", "content": text}]
            try:
                return Reply(*self._model.complete(messages, max_tokens))
            except TooLongError:
                return Reply("", out_of_range=True)

        distinct = dict.fromkeys(pairs)
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            replies = dict(zip(distinct, pool.map(reply, distinct), strict=True))
        return [replies[pair] for pair in pairs]

    def count(self, text: str) -> None:
        return None

    def describe(self) -> dict[str, Any]:
        return {"model": self._model.name, "endpoint": self._model.endpoint}
