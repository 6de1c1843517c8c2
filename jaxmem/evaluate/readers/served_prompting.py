"""Asking a served model about a context, a few requests at a time."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from jaxmem.backbone.served import CrowdedError, ServedModel, TooLongError
from jaxmem.evaluate.readers.reader import Reply

_AT_ONCE = 4


class ServedPrompter:
    """A `Prompter` for a server. None stands for what that does not tell."""

    window = bytes_per_token = None

    def __init__(self, model: ServedModel, system: str | None) -> None:
        self._model = model
        self._is_crowded = False  # From then on, requests go one at a time.
        self._opening = [] if system is None else [{"role": "system", "content": system}]

    def ask(
        self, template: str, pairs: Sequence[tuple[str, str]], max_tokens: int, *, together: bool
    ) -> list[Reply]:
        head, rest = template.split("{context}")

        def reply(pair: tuple[str, str], alone: bool) -> Reply:
            text = head + pair[0] + rest.replace("{question}", pair[1])
            messages = [*self._opening, {"role": "user", "content": text}]
            try:
                return Reply(*self._model.complete(messages, max_tokens, alone))
            except TooLongError:
                return Reply("", out_of_range=True)

        def attempt(pair: tuple[str, str]) -> Reply | None:
            try:
                return None if self._is_crowded else reply(pair, alone=False)
            except CrowdedError:
                self._is_crowded = True
                return None

        # Longest first: once the server has read one whole, shorter ones need no check for a cut.
        distinct = sorted(dict.fromkeys(pairs), key=lambda pair: -len("".join(pair)))
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            attempts = dict(zip(distinct, pool.map(attempt, distinct), strict=True))
        replies = {pair: got or reply(pair, alone=True) for pair, got in attempts.items()}
        return [replies[pair] for pair in pairs]

    def count(self, text: str) -> None:
        return None

    def describe(self) -> dict[str, Any]:
        return {"model": self._model.name, "endpoint": self._model.endpoint}
