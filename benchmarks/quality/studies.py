"""Draws the recorded studies side by side, for docs/study.md.

usage: python -m benchmarks.quality.studies
"""

from pathlib import Path

from jaxmem.files import read_json, write_atomically
from jaxmem.report.study_plot import studies_plot

DOCS = Path(__file__).parents[2] / "docs"
TITLES = {"study": "Templates", "study-natural": "Mixed text", "study-episodic": "Eviction"}

if __name__ == "__main__":
    studies = {title: read_json(DOCS / "results" / f"{x}.json") for x, title in TITLES.items()}
    write_atomically(DOCS / "images" / "studies.png", studies_plot(studies, "png"))
