"""jaxmem ask --state=FILE [--sources] [--json] QUESTION

Prints the answer from the state alone, or `unknown`.
"""

import json
from collections.abc import Sequence
from typing import Any

from absl import flags

from jaxmem.cli.arguments import define_state_flags, memory_for_state
from jaxmem.cli.showing import WHOLE_ANSWER, answer_record, episode_line, printable
from jaxmem.errors import InputError


def define_flags(values: flags.FlagValues) -> None:
    define_state_flags(values, __name__)
    common: dict[str, Any] = {"flag_values": values, "module_name": __name__}
    flags.DEFINE_bool("sources", False, "Also show the sentences that it came from.", **common)
    flags.DEFINE_bool("json", False, "Print the answer, its confidence and episodes.", **common)


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    if not arguments:
        raise InputError("give a question after the flags")
    memory, question = memory_for_state(values, must_exist=True), " ".join(arguments)
    state = memory.load_state(values.state)
    if not values.sources and not values.json:
        print(printable(memory.ask(state, question)))
        return
    episodic = memory.episodic("give sources or a confidence")
    [answer] = episodic.answer([state], [question], WHOLE_ANSWER)
    if values.json:
        print(json.dumps(answer_record(answer)))
    else:
        print(printable(answer.text), *map(episode_line, answer.episodes), sep="\n")
