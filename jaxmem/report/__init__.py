"""Tables, plots and pages from finished evaluations."""

from jaxmem.report.reports import format_results, save_retention_plot, write_report

__all__ = ["format_results", "save_retention_plot", "write_report"]
