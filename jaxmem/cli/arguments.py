"""What several commands' command lines share."""

from collections.abc import Sequence

from absl import flags

from jaxmem.errors import InputError


def config_overrides(arguments: Sequence[str]) -> list[str]:
    """`--config.a.b=1` as `a.b=1`. Any other argument is a mistake."""
    for word in arguments:
        if not word.startswith("--config."):
            raise InputError(f"unexpected argument {word!r}; write flags as --name=value")
    return [word.removeprefix("--config.") for word in arguments]


def define_state_flags(values: flags.FlagValues, module: str) -> None:
    helps = {
        "memory": "A shipped memory's name, an exported folder or a training workdir.",
        "state": "The state file.",
    }
    for name, text in helps.items():
        flags.DEFINE_string(name, None, text, values, required=True, module_name=module)
    moved = "Where the memory's backbone is, if it has moved."
    flags.DEFINE_string("backbone", None, moved, values, module_name=module)
