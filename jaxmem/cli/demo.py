"""jaxmem demo --out=DIR

Trains a small memory on SmolLM2-135M-Instruct, measures it with STRATA and SRRM, and writes
DIR/report.html. The same command resumes a demo that was stopped.
"""

from collections.abc import Sequence

from absl import flags

from jaxmem.cli.arguments import Definer, config_overrides
from jaxmem.files import user_path


def define_flags(define: Definer) -> None:
    define.text("out", required=True, help="The folder for the memory and reports.")
    define.text("config", default="demo", help="A TOML file or a shipped config's name.")
    define.count("streams", default=4, help="Streams for STRATA.")
    define.count("facts", default=16, help="Facts in each stream.")
    define.switch("overwrite", default=False, help="Measure again; the memory is kept.")


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    from jaxmem.train import load_config

    config = load_config(values.config, config_overrides(arguments))

    from jaxmem.demo import run_demo

    sizes = {"streams": values.streams, "facts": values.facts}
    print(run_demo(config, user_path(values.out), overwrite=values.overwrite, **sizes))
