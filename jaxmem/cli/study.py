"""jaxmem study --config=CONFIG [--config.any.field=VALUE] --workdir=DIR

Compares GMR with other retention arms at an equal budget, over state sizes and seeds. The same
command resumes it, and several at once on one DIR share the work.
"""

from collections.abc import Sequence

from absl import flags

from jaxmem.cli.arguments import Definer, check_config_flags, config_overrides, define_config_flags
from jaxmem.cli.evaluation import whole_numbers
from jaxmem.cli.train import describe_plan
from jaxmem.files import user_path


def define_flags(define: Definer) -> None:
    define_config_flags(define)
    define.switch("pilot", default=False, help="Only show accuracy by age on validation streams.")
    define.list("seeds", help="Run only these seeds here; empty to only tune.")


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    check_config_flags(values)
    seeds = values.seeds and whole_numbers("seeds", values.seeds)

    from jaxmem.study.config import RecurrentStudy, load_study

    study = load_study(values.config, config_overrides(arguments))
    if values.dry_run:
        if isinstance(study, RecurrentStudy):
            print("The config is valid. Its model is small, and runs on one device.")
        else:
            largest = max(size.state_bytes for size in study.design.sizes)
            print(describe_plan(study.training(largest, 0), values.devices, values.device_gib))
        return

    from jaxmem.report.study import pilot_table, write_study_report
    from jaxmem.study import run as of_memory
    from jaxmem.study.recurrent import run as of_model

    kind = of_model if isinstance(study, RecurrentStudy) else of_memory
    if values.pilot:
        print(pilot_table(kind.run_pilot(study, values.workdir)))
    else:
        results = kind.run_study(study, values.workdir, seeds)
        print(write_study_report(results, user_path(values.workdir)))
