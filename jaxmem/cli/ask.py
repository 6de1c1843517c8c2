"""jaxmem ask --state=FILE [--sources] [--json] QUESTION

Prints the answer from the state alone, or `unknown`.
"""

import json
from collections.abc import Sequence

from absl import flags

from jaxmem.cli import states
from jaxmem.cli.arguments import Definer
from jaxmem.cli.showing import answer_record, episode_line, printable
from jaxmem.errors import InputError

_EPISODIC_FLAGS = ("sources", "json", "source", "speaker", "since", "until")


def define_flags(define: Definer) -> None:
    states.define_state_flags(define)
    states.define_where_flags(define)
    define.switch("sources", default=False, help="Also show the sentences that it came from.")
    define.switch("json", default=False, help="Print the answer, its confidence and episodes.")


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    if not arguments:
        raise InputError("give a question after the flags")
    path, question = states.state_path(values, must_exist=True), " ".join(arguments)
    if not states.any_given(values, _EPISODIC_FLAGS):
        either = states.any_memory(values)
        print(printable(either.ask(either.load_state(path), question)))
        return
    memory, state = states.selected_state(values)
    [answer] = memory.answer([state], [question], memory.answer_tokens)
    if values.json:
        print(json.dumps(answer_record(answer)))
    else:
        cited = answer.episodes if values.sources else ()
        print(printable(answer.text), *map(episode_line, cited), sep="\n")
