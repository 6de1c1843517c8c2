"""jaxmem ask --state=FILE [--sources] [--json] QUESTION

Prints the answer from the state alone, or `unknown`.
"""

import json
from collections.abc import Sequence
from typing import Any

from absl import flags

from jaxmem.cli.arguments import define_state_flags, memory_for_state, state_path
from jaxmem.cli.showing import answer_record, episode_line, printable
from jaxmem.errors import InputError


def define_flags(values: flags.FlagValues) -> None:
    define_state_flags(values, __name__)
    common: dict[str, Any] = {"flag_values": values, "module_name": __name__}
    flags.DEFINE_bool("sources", False, "Also show the sentences that it came from.", **common)
    flags.DEFINE_bool("json", False, "Print the answer, its confidence and episodes.", **common)


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    if not arguments:
        raise InputError("give a question after the flags")
    path, question = state_path(values, must_exist=True), " ".join(arguments)

    from jaxmem.memory import EpisodicMemory, Memory

    if not values.sources and not values.json:
        either = memory_for_state(values, Memory.load)
        print(printable(either.ask(either.load_state(path), question)))
        return
    memory = memory_for_state(values, EpisodicMemory.load)
    [answer] = memory.answer([memory.load_state(path)], [question], memory.answer_tokens)
    if values.json:
        print(json.dumps(answer_record(answer)))
    else:
        print(printable(answer.text), *map(episode_line, answer.episodes), sep="\n")
