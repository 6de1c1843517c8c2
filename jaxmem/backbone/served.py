"""A chat model behind an OpenAI-compatible server."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from jaxmem.backbone.tokenizer import Message
from jaxmem.errors import InputError

_KEY = "OPENAI_API_KEY"
_RETRIES = 6  # Of a 429, a 5xx or a lost connection. The client waits longer each time.
_OPENING, _CLOSING = "<think>", "</think>"
# How OpenAI, vLLM, llama.cpp, LM Studio and TGI say that a prompt is too long.
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|maximum model length|`max_new_tokens` must be <=", re.I
)


class TooLongError(InputError):
    """The prompt is past the server's window."""


class Served(NamedTuple):
    """A reply. The counts are None if the server gives none."""

    text: str
    tokens: int | None
    prompt_tokens: int | None
    truncated: bool


class ServedModel:
    """Decodes at temperature 0. The key is `OPENAI_API_KEY`, if the server needs one.

    Args:
        endpoint: The address that ends in /v1.
        name: What the server calls the model.
    """

    window = 2048
    """What a chat assumes, since servers do not say. Evaluations go by the server's refusals."""

    def __init__(self, endpoint: str, name: str) -> None:
        self.endpoint, self.name = _checked(endpoint), name
        try:
            import openai
        except ImportError as error:
            raise InputError("a served model needs the `served` extra of jaxmem") from error
        key = os.environ.get(_KEY, "").strip() or "none"  # The client insists on one.
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{_KEY} has characters that no key has")
        self._client = openai.OpenAI(base_url=self.endpoint, api_key=key, max_retries=_RETRIES)

    def count_tokens(self, text: str) -> int:
        """An estimate that errs on the high side."""
        return -(-len(text.encode(errors="replace")) // 3)

    def complete(self, messages: Sequence[Message], max_tokens: int) -> Served:
        """The assistant's next message, without its thinking. Safe to call from several threads."""
        with self._explaining():
            response = self._create(messages, max_tokens)
        choices = getattr(response, "choices", None)  # The client passes on whatever it is sent.
        if not choices or not choices[0].message:
            raise InputError(f"{self.endpoint} did not reply as an OpenAI-compatible server does")
        # Some chat templates open the thinking themselves, so a reply may only close it.
        text = (choices[0].message.content or "").rpartition(_CLOSING)[2]
        counts = (getattr(response.usage, f"{of}_tokens", None) for of in ("completion", "prompt"))
        tokens, prompt_tokens = counts
        is_cut = choices[0].finish_reason == "length"
        return Served(text.partition(_OPENING)[0].strip(), tokens, prompt_tokens, is_cut)

    def reply(self, messages: Sequence[Message], max_tokens: int) -> Iterator[str]:
        """Streams the assistant's next message, without the thinking that it opens with."""
        with self._explaining(), self._create(messages, max_tokens, stream=True) as events:
            deltas = (choice.delta for event in events for choice in event.choices or ())
            yield from _after_thinking(delta.content for delta in deltas if delta and delta.content)

    def _create(self, messages: Any, max_tokens: int, stream: bool = False) -> Any:
        return self._client.chat.completions.create(
            model=self.name, messages=messages, max_tokens=max_tokens, temperature=0, stream=stream
        )

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        import openai

        try:
            yield
        except (openai.APIError, ValueError) as error:  # The second is for a body that is no JSON.
            status, said = getattr(error, "status_code", None), str(error.__cause__ or error)
            if key := os.environ.get(_KEY, "").strip():
                said = said.replace(key, "...")
            hints = {401: f"; check {_KEY}", 404: "; check the model's name, and the /v1"}
            message = f"{self.name} at {self.endpoint}: {said:.300}{hints.get(status or 0, '')}"
            is_long = status in (400, 413, 422) and _TOO_LONG.search(said)
            raise (TooLongError if is_long else InputError)(message) from None


def _checked(endpoint: str) -> str:
    try:
        parts = urlsplit(endpoint)
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_address = False
    if re.search("[@?#]", endpoint):  # It is recorded with results, and is not repeated here.
        raise InputError(f"an endpoint may have no password or query; put a key in {_KEY}")
    if not is_address:
        raise InputError(f"an endpoint is an address like http://HOST:PORT/v1, not {endpoint!r}")
    return endpoint.rstrip("/")


def _after_thinking(pieces: Iterable[str]) -> Iterator[str]:
    pieces, held = iter(pieces), ""
    for piece in pieces:
        held = (held + piece).lstrip()
        if held.startswith(_OPENING) and _CLOSING in held:
            held = held.partition(_CLOSING)[2].lstrip()
        if not (_OPENING.startswith(held) or held.startswith(_OPENING)):
            break
    if held and not held.startswith(_OPENING):
        yield held
    yield from pieces
