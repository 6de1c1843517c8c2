"""jaxmem ask --memory=MEMORY --state=FILE QUESTION

Prints the answer from the state alone, or `unknown`.
"""

from collections.abc import Sequence

from absl import flags

from jaxmem.cli.arguments import define_state_flags
from jaxmem.errors import InputError


def define_flags(values: flags.FlagValues) -> None:
    define_state_flags(values, __name__)


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    if not arguments:
        raise InputError("give a question after the flags")

    from jaxmem.memory import Memory

    memory = Memory.load(values.memory, backbone=values.backbone)
    print(memory.ask(memory.load_state(values.state), " ".join(arguments)))
