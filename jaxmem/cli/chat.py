"""jaxmem chat --state=FILE [--model=MODEL] [--endpoint=URL]

Talks with a chat model that is reminded of what the state holds. Each line of standard input is a
turn, and is written to the state before it is answered. Ctrl-D or Ctrl-C ends the chat.

When the turns come from a pipe or a file, each reply is one line too.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from absl import flags

from jaxmem.cli import states
from jaxmem.cli.arguments import refuse_arguments
from jaxmem.cli.showing import one_printable_line, printable
from jaxmem.errors import InputError


def define_flags(values: flags.FlagValues) -> None:
    states.define_state_flags(values, __name__)
    states.define_room_flags(values, __name__)
    common: dict[str, Any] = {"flag_values": values, "module_name": __name__}
    model = "The chat model: a Hugging Face name or a folder. By default SmolLM2-360M-Instruct."
    flags.DEFINE_string("model", None, model, **common)
    server = "An OpenAI-compatible server, ending in /v1, that serves --model."
    flags.DEFINE_string("endpoint", None, server, **common)
    flags.DEFINE_enum("dtype", "float32", ["float32", "bfloat16"], "Of the chat model.", **common)
    flags.DEFINE_integer("max_tokens", 256, "The most tokens in a reply.", 1, **common)


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    refuse_arguments(arguments)
    if values.endpoint is not None and (not values.model or values["dtype"].present):
        raise InputError(
            "--endpoint goes with --model=NAME, as the server calls it, and no --dtype"
        )

    from jaxmem.backbone import ServedModel, load_backbone
    from jaxmem.memory.conversation import Conversation
    from jaxmem.memory.episodic.chat import DEFAULT_MODEL

    memory = states.episodic_memory(values)
    model = (
        load_backbone(values.model or DEFAULT_MODEL, values.dtype)
        if values.endpoint is None
        else ServedModel(values.endpoint, values.model)
    )
    conversation = Conversation(
        memory, states.state_path(values), model, values.max_tokens, **states.room(values)
    )
    show = _shown_as(printable if sys.stdin.isatty() else one_printable_line)
    for turn in _turns():
        try:
            conversation.turn(turn, show)
        finally:
            print(flush=True)


def _turns() -> Iterator[str]:
    from jaxmem.text.normalizing import normalize

    while line := _next_line():
        if turn := normalize(line.decode(sys.stdin.encoding, errors="replace")):
            yield turn


def _next_line() -> bytes:
    if not sys.stdin.isatty():
        return sys.stdin.buffer.readline()
    line = b""
    try:
        print("> ", end="", file=sys.stderr, flush=True)
        return (line := sys.stdin.buffer.readline())
    finally:
        if not line:  # Leaves the shell's prompt a line of its own.
            print(file=sys.stderr)


def _shown_as(safe: Callable[[str], str]) -> Callable[[str], None]:
    def show(piece: str) -> None:
        encoded = safe(piece).encode(sys.stdout.encoding, errors="replace")
        print(encoded.decode(sys.stdout.encoding), end="", flush=True)

    return show
