"""What several commands' command lines share."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from absl import flags

from jaxmem.errors import InputError


class Definer:
    """Defines a command's flags. One without a `default` is None unless it is given."""

    def __init__(self, flag_values: flags.FlagValues, module_name: str) -> None:
        common: dict[str, Any] = {
            "default": None,
            "flag_values": flag_values,
            "module_name": module_name,
        }
        self.text = functools.partial(flags.DEFINE_string, **common)
        self.texts = functools.partial(flags.DEFINE_multi_string, **common)
        self.list = functools.partial(flags.DEFINE_list, **common)
        self.choice = functools.partial(flags.DEFINE_enum, **common)
        self.switch = functools.partial(flags.DEFINE_bool, **common)
        self.number = functools.partial(flags.DEFINE_float, **common)
        self.count = functools.partial(flags.DEFINE_integer, lower_bound=1, **common)


def define_config_flags(define: Definer) -> None:
    define.text("config", required=True, help="A TOML file or a shipped config.")
    define.text("workdir", help="The folder to work in.")
    define.switch("dry_run", default=False, help="Only print what it needs. Loads no weights.")
    define.count("devices", help="With --dry_run: plan for so many.")
    define.number("device_gib", lower_bound=0.1, help="With --dry_run: the memory of each.")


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
    refuse_arguments([word for word in arguments if not word.startswith("--config.")])
    return [word.removeprefix("--config.") for word in arguments]


def refuse_arguments(arguments: Sequence[str]) -> None:
    if arguments:
        raise InputError(f"unexpected argument {arguments[0]!r}; write flags as --name=value")
