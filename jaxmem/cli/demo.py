"""jaxmem demo --out=DIR

Trains a small memory on SmolLM2-135M-Instruct, measures it with STRATA and SRRM, and writes
DIR/report.html. The same command resumes a demo that was stopped.
"""

from collections.abc import Sequence

from absl import flags

from jaxmem.cli.arguments import config_overrides
from jaxmem.files import user_path


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "out", None, "The folder for the memory and reports.", values, required=True
    )
    flags.DEFINE_string("config", "demo", "A TOML file or a shipped config's name.", values)
    flags.DEFINE_integer("streams", 4, "Streams for STRATA.", lower_bound=1, flag_values=values)
    flags.DEFINE_integer("facts", 16, "Facts in each stream.", lower_bound=1, flag_values=values)
    flags.DEFINE_bool("overwrite", False, "Measure again; the memory is kept.", values)


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    from jaxmem.train import load_config

    config = load_config(values.config, config_overrides(arguments))

    from jaxmem.demo import run_demo

    sizes = {"streams": values.streams, "facts": values.facts}
    print(run_demo(config, user_path(values.out), overwrite=values.overwrite, **sizes))
