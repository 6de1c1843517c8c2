"""Overlays finished evaluations in one page, and prints their tables.

usage: jaxmem report DIR... --out=FILE

FILE is a page, such as report.html. If it ends in .png or .svg, it gets only the retention plot
of STRATA runs.
"""

from absl import flags

from jaxmem.cli.arguments import Definer
from jaxmem.errors import InputError
from jaxmem.files import user_path


def define_flags(define: Definer) -> None:
    define.text("out", help="The file to write.")
    define.text("mteb", help="MTEB scores to set beside LMEB's.")


def run(flag_values: flags.FlagValues, arguments: list[str]) -> None:
    if not arguments or not flag_values.out:
        raise InputError("report needs folders and a file: jaxmem report DIR... --out=FILE")
    out = user_path(flag_values.out)
    is_plot = out.suffix.lower() in (".png", ".svg")
    if is_plot and flag_values.mteb is not None:
        raise InputError(f"--mteb needs a page, such as --out=report.html; {out.name} is a plot")

    from jaxmem import report

    if is_plot:
        report.save_retention_plot(arguments, out)
    else:
        report.write_report(arguments, out, mteb=flag_values.mteb)
    print(report.format_results(arguments, mteb=flag_values.mteb))
