"""A chat model behind an OpenAI-compatible server. The server's trouble is never a reply."""

import contextlib
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from jaxmem.backbone.tokenizer import Message
from jaxmem.errors import InputError

logger = logging.getLogger(__name__)

_KEY = "OPENAI_API_KEY"
_RETRIES = 6  # Of a 429, a 5xx or a lost connection. The client waits longer each time.
_OPENING, _CLOSING = "<think>", "</think>"
# How OpenAI, vLLM, llama.cpp, LM Studio and TGI say that a prompt is too long.
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|maximum model length"
    r"|`max_new_tokens` must be <=.*`inputs`|`inputs` must have less than",
    re.I,
)
_CROWDED = "Context size has been exceeded"  # llama.cpp's requests share one window.
_UNSUPPORTED = re.compile(r"unsupported (?:parameter|value): \W*(max_tokens|temperature)", re.I)
_SMALLEST_WINDOW = 256
_GREETING, _THINKING_TOKENS = {"role": "user", "content": "Say hi."}, 1024


class RefusedError(InputError):
    """The server will not take a request as it is."""


class TooLongError(RefusedError):
    """The prompt and its allowance do not fit the server's window."""


class CrowdedError(InputError):
    """The server failed, perhaps only because it had other requests at the time."""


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
    """What a chat assumes, since servers do not say. Evaluations go by what the server does."""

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
        self._refused: set[str] = set()  # OpenAI's reasoning models refuse some parameters.
        self._longest_read = (0, 0)  # The characters and tokens of prompts that were not cut.
        # Whether the chat template opens the thinking, so that a reply only closes it.
        self._starts_in_thought: bool | None = None

    def count_tokens(self, text: str) -> int:
        """An estimate that errs on the high side."""
        return -(-len(text.encode(errors="replace")) // 3)

    def complete(self, messages: Sequence[Message], max_tokens: int, alone: bool = True) -> Served:
        """The assistant's next message, without its thinking.

        Args:
            alone: No other thread is asking. If one is, this may raise `CrowdedError`.
        """
        choice, tokens, prompt_tokens = self._complete(messages, max_tokens, alone)
        said, is_cut = choice.message.content or "", choice.finish_reason == "length"
        if prompt_tokens and self._was_cut(messages, prompt_tokens, alone):
            raise TooLongError(f"{self.endpoint} cut the prompt to {prompt_tokens} tokens")
        if is_cut and tokens and prompt_tokens:
            if tokens + 1 < max_tokens and prompt_tokens + tokens >= _SMALLEST_WINDOW:
                raise TooLongError(f"the window of {self.endpoint} ended before the reply did")
            if self._starts_in_thought is None and "think>" not in said and said.strip():
                with contextlib.suppress(RefusedError):  # Was that thinking? A whole reply tells.
                    self._complete([_GREETING], _THINKING_TOKENS, alone)
                self._starts_in_thought = bool(self._starts_in_thought)
        text = self._answer(said, is_cut)
        self._check_ending(choice.finish_reason, bool(text), max_tokens)
        return Served(text, tokens, prompt_tokens, is_cut)

    def reply(self, messages: Sequence[Message], max_tokens: int) -> Iterator[str]:
        """Streams the assistant's next message, without its thinking."""
        ending, has_text = None, False

        def pieces() -> Iterator[str]:
            nonlocal ending
            with self._explaining(), self._create(messages, max_tokens, stream=True) as events:
                for choice in (choice for event in events for choice in event.choices or ()):
                    ending = choice.finish_reason or ending
                    if choice.delta and choice.delta.content:
                        yield choice.delta.content

        shown: Iterable[str] = pieces()
        if self._starts_in_thought is not False:  # Then only its end tells thinking from text.
            shown = list(shown)
            self._learn(said := "".join(shown), ending)
            if self._starts_in_thought:
                shown = [self._answer(said, ending == "length")]
        for piece in _after_thinking(shown):
            has_text = True
            yield piece
        self._check_ending(ending, has_text, max_tokens)
        if ending is None and not has_text:
            raise self._incompatible()
        if ending == "length":
            logger.warning("The reply was cut short; --max_tokens is %d.", max_tokens)

    def _complete(
        self, messages: Sequence[Message], max_tokens: int, alone: bool
    ) -> tuple[Any, int | None, int | None]:
        with self._explaining(alone):
            response = self._create(messages, max_tokens, alone=alone)
        if error := getattr(response, "error", None):  # The client passes on whatever it is sent.
            raise self._error(str(error), None, alone)
        if not getattr(response, "choices", None) or not response.choices[0].message:
            raise self._incompatible()
        choice = response.choices[0]
        self._learn(choice.message.content or "", choice.finish_reason)
        counts = (getattr(response.usage, f"{of}_tokens", None) for of in ("completion", "prompt"))
        return choice, next(counts), next(counts)

    def _create(
        self, messages: Any, max_tokens: int, stream: bool = False, alone: bool = True
    ) -> Any:
        import openai

        retries = _RETRIES if alone else 0  # Trying a crowded server again only crowds it again.
        while True:
            refused = set(self._refused)
            options: dict[str, Any] = {} if "temperature" in refused else {"temperature": 0}
            options["max_completion_tokens" if "max_tokens" in refused else "max_tokens"] = (
                max_tokens
            )
            try:
                return self._client.with_options(max_retries=retries).chat.completions.create(
                    model=self.name, messages=messages, stream=stream, **options
                )
            except openai.APIError as error:
                status, found = getattr(error, "status_code", None), _UNSUPPORTED.search(str(error))
                if status == 400 and found and found[1] not in refused:
                    if found[1] == "temperature" and found[1] not in self._refused:
                        logger.warning("%s refuses temperature 0, so its replies vary.", self.name)
                    self._refused.add(found[1])
                elif not retries and status in (None, 408, 409, 429, 502, 503, 504):
                    retries = _RETRIES - 1
                else:
                    raise

    def _was_cut(self, messages: Sequence[Message], tokens: int, alone: bool) -> bool:
        """Ollama cuts a long prompt in silence, and then counts as many tokens for a longer one."""
        size = sum(len(each["content"]) for each in messages)
        most_characters, most_tokens = self._longest_read
        if size < max(tokens, 2 * _SMALLEST_WINDOW) or (
            size <= most_characters and tokens <= most_tokens
        ):
            return False
        *earlier, last = messages
        longer = [*earlier, {**last, "content": f"{last['content']} 1 2 3 4 5 6 7 8"}]
        try:
            if self._complete(longer, 1, alone)[2] == tokens:
                return True
        except RefusedError:  # A server that refuses the longer prompt has not cut this one.
            pass
        most_characters, most_tokens = self._longest_read  # Another thread may have raised them.
        self._longest_read = max(size, most_characters), max(tokens, most_tokens)
        return False

    def _learn(self, said: str, ending: str | None) -> None:
        if _CLOSING in said and _OPENING not in said:
            self._starts_in_thought = True
        elif self._starts_in_thought is None and (ending == "stop" or _OPENING in said):
            self._starts_in_thought = False

    def _answer(self, said: str, is_cut: bool) -> str:
        if self._starts_in_thought and is_cut and _CLOSING not in said:
            return ""
        return said.rpartition(_CLOSING)[2].partition(_OPENING)[0].strip()

    def _check_ending(self, ending: str | None, has_text: bool, max_tokens: int) -> None:
        if ending == "length" and not has_text:
            raise InputError(
                f"{self.name} spent all {max_tokens} tokens thinking, and gave no answer; "
                "raise --max_tokens, or turn thinking off in the server"
            )
        if ending in ("content_filter", "error", "abort"):
            raise InputError(f"{self.endpoint} broke off the reply of {self.name}: {ending}")

    def _incompatible(self) -> InputError:
        return InputError(f"{self.endpoint} did not reply as an OpenAI-compatible server does")

    @contextlib.contextmanager
    def _explaining(self, alone: bool = True) -> Iterator[None]:
        import openai

        try:
            yield
        except (openai.APIError, ValueError) as error:  # The second is for a body that is no JSON.
            said = str(getattr(error, "body", None) or error.__cause__ or error)
            raise self._error(said, getattr(error, "status_code", None), alone) from None

    def _error(self, said: str, status: int | None, alone: bool) -> InputError:
        if key := os.environ.get(_KEY, "").strip():
            said = said.replace(key, "...")
        hints = {401: f"; check {_KEY}", 404: "; check the model's name, and the /v1"}
        message = f"{self.name} at {self.endpoint}: {said:.300}{hints.get(status or 0, '')}"
        if not alone and (status == 500 or _CROWDED in said):
            return CrowdedError(message)
        if (status in (None, 400, 413, 422) and _TOO_LONG.search(said)) or "n_keep" in said:
            return TooLongError(message)
        return (RefusedError if status == 400 else InputError)(message)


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
