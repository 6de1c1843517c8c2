"""A conversation and its notes, as a prompt of bounded length."""

import logging
from collections.abc import Callable, Mapping, Sequence

from jaxmem.backbone.tokenizer import Message
from jaxmem.errors import InputError
from jaxmem.text.chunks import CHARACTERS_A_TOKEN_AT_MOST
from jaxmem.text.normalizing import normalize

logger = logging.getLogger(__name__)

Count = Callable[[str], int]

EARLIER_MESSAGES = 6
FEWEST_TOKENS, MOST_TOKENS = 384, 1536

_SYSTEM = "You are a helpful assistant with a long-term memory. Keep your replies short."
_WITH_NOTES = "From your memory:\n{notes}\n\n{message}"
_HISTORY_TOKENS, _EARLIER_TOKENS = 320, 96
_TEMPLATE_TOKENS, _FRAME_TOKENS = 32, 8  # What a chat template may add, once and to each message.
_ROLES = ("system", "user", "assistant")
_GAP = " [...] "


def recent(messages: object) -> tuple[str, list[Message]]:
    """The system message, and the last few of the others. All are checked."""
    if not isinstance(messages, Sequence) or isinstance(messages, str | bytes) or not messages:
        raise InputError(
            'messages must be a list such as [{"role": "user", "content": "Hello"}], '
            f"not {messages!r:.60}"
        )
    for number, message in enumerate(messages):
        if not isinstance(message, Mapping) or not {"role", "content"} <= message.keys():
            raise InputError(f"messages[{number}] needs a role and a content: {message!r:.60}")
        role, content = message["role"], message["content"]
        if role not in _ROLES:
            raise InputError(f"messages[{number}] has the role {role!r:.60}, not one of {_ROLES}")
        if role == "system" and number:
            raise InputError(f"messages[{number}] is a system message, which only the first may be")
        if not isinstance(content, str):
            raise InputError(f"the content of messages[{number}] must be text, not {content!r:.60}")
    if role != "user":
        raise InputError(f"the last message must be the user's, but its role is {role!r}")
    if not normalize(content):
        raise InputError("the last message is empty")
    system = messages[0]["content"] if messages[0]["role"] == "system" else _SYSTEM
    last = list(messages)[-1 - EARLIER_MESSAGES :]
    return system, [message for message in last if message["role"] != "system"]


def prompt(
    system: str, messages: Sequence[Message], notes: str, count: Count, room: int
) -> list[Message]:
    """At most `room` tokens. The notes stand in the last message, where small models heed them."""
    *earlier, last = messages
    system, notes = clipped(system, count, room // 4), clipped(notes, count, room // 4)
    form = _WITH_NOTES if notes else "{message}"
    room -= _TEMPLATE_TOKENS + 2 * _FRAME_TOKENS + count(system)
    said = clipped(last["content"], count, room - count(form.format(notes=notes, message="")))
    if said != last["content"]:
        logger.warning("The message is too long for the chat model, which sees only its two ends.")
    said = form.format(notes=notes, message=said)
    history = _history(earlier, count, min(room - count(said), _HISTORY_TOKENS))
    return [{"role": "system", "content": system}, *history, {"role": "user", "content": said}]


def clipped(text: str, count: Count, tokens: int) -> str:
    """`text`, less enough of its middle to fit: a request tends to stand at one end."""
    kept = min(len(text), tokens * CHARACTERS_A_TOKEN_AT_MOST)
    while kept > 0:
        short = text[: kept // 2] + _GAP + text[kept // 2 - kept :] if kept < len(text) else text
        if (length := count(short)) <= tokens:
            return short
        kept = kept * tokens // (length + 1)
    return ""


def _history(earlier: Sequence[Message], count: Count, room: int) -> list[Message]:
    kept: list[Message] = []
    for message in reversed(earlier):
        content = clipped(message["content"], count, _EARLIER_TOKENS)
        if (room := room - count(content) - _FRAME_TOKENS) < 0:
            break
        kept.insert(0, {"role": message["role"], "content": content})
    while kept and kept[0]["role"] != "user":  # Some templates refuse any other opening.
        del kept[0]
    return kept
