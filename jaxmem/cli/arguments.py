"""What several commands' command lines share."""

import math
from collections.abc import Sequence
from typing import Any

from absl import flags

from jaxmem.errors import InputError


def define_config_flags(values: flags.FlagValues, module: str) -> None:
    common: dict[str, Any] = {"flag_values": values, "module_name": module}
    flags.DEFINE_string("config", None, "A TOML file or a shipped config.", required=True, **common)
    flags.DEFINE_string("workdir", None, "The folder to work in.", **common)
    flags.DEFINE_bool("dry_run", False, "Only print what it needs. Loads no weights.", **common)
    flags.DEFINE_integer("devices", None, "With --dry_run: plan for so many.", 1, **common)
    flags.DEFINE_float("device_gib", None, "With --dry_run: the memory of each.", 0.1, **common)


def check_config_flags(values: flags.FlagValues) -> None:
    if not values.dry_run and not values.workdir:
        raise InputError("give --workdir=DIR, a folder to work in")
    for name in ("devices", "device_gib"):
        if values[name].value and not values.dry_run:
            raise InputError(f"--{name} goes with --dry_run; a run uses the devices that JAX finds")
    if not math.isfinite(values.device_gib or 0):
        raise InputError(f"--device_gib must be a number, but is {values.device_gib}")


def config_overrides(arguments: Sequence[str]) -> list[str]:
    """`--config.a.b=1` as `a.b=1`. Any other argument is a mistake."""
    for word in arguments:
        if not word.startswith("--config."):
            raise InputError(f"unexpected argument {word!r}; write flags as --name=value")
    return [word.removeprefix("--config.") for word in arguments]


def refuse_arguments(arguments: Sequence[str]) -> None:
    if arguments:
        raise InputError(f"unexpected argument {arguments[0]!r}; write flags as --name=value")
