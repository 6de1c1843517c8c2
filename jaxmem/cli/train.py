"""jaxmem train --config=CONFIG [--config.any.field=VALUE] --workdir=DIR

Trains a memory and exports it to DIR/memory. The same command resumes a run that was stopped.
"""

from collections.abc import Sequence

from absl import flags

from jaxmem.cli.arguments import config_overrides
from jaxmem.files import user_path


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "config", None, "A TOML file or a shipped config's name.", values, required=True
    )
    flags.DEFINE_string("workdir", None, "The run's folder.", values, required=True)


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    from jaxmem.train.config import load_config

    config = load_config(values.config, config_overrides(arguments))

    from jaxmem.train.loop import train

    train(config, values.workdir)
    print(user_path(values.workdir) / "memory")
