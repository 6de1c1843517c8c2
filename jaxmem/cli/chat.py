"""jaxmem chat --state=FILE [--model=MODEL] [--endpoint=URL]

Talks with a chat model that is reminded of what the state holds. Each line of standard input is a
turn, and is written to the state before it is answered. Ctrl-D or Ctrl-C ends the chat.

When the turns come from a pipe or a file, each reply is one line too.
"""

import sys
from collections.abc import Callable, Iterator, Sequence

from absl import flags

from jaxmem.cli import states
from jaxmem.cli.arguments import Definer, refuse_arguments
from jaxmem.cli.showing import one_printable_line, printable
from jaxmem.errors import InputError


def define_flags(define: Definer) -> None:
    states.define_state_flags(define)
    states.define_room_flags(define)
    model = "The chat model: a Hugging Face name or a folder. By default SmolLM2-360M-Instruct."
    define.text("model", help=model)
    server = "An OpenAI-compatible server, ending in /v1, that serves --model."
    define.text("endpoint", help=server)
    define.choice(
        "dtype", default="float32", enum_values=["float32", "bfloat16"], help="Of the chat model."
    )
    define.count("max_tokens", default=256, help="The most tokens in a reply.")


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
