"""The pages of the manual, and the code that they show."""

import json
import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def prose(page):
    return _BLOCK.sub("", page.read_text(encoding="utf-8"))


def blocks(page):
    """The language and the text of each code block."""
    return _BLOCK.findall(page.read_text(encoding="utf-8"))


def python():
    """All the Python that users are shown: in the pages, the notebooks and the examples."""
    yield from (code for page in PAGES for kind, code in blocks(page) if kind == "python")
    for notebook in ROOT.glob("colab/*.ipynb"):
        cells = json.loads(notebook.read_bytes())["cells"]
        yield from ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    yield from (file.read_text(encoding="utf-8") for file in ROOT.glob("examples/**/*.py"))


def commands(script):
    """The words of each command, and the output that the comment lines right under it show."""
    joined = script.replace("\\\n", " ")
    for line, comments in re.findall(r"^([^#\n].*)\n((?:# .*\n)*)", joined, re.MULTILINE):
        words = [each for word in shlex.split(line, comments=True) for each in _expanded(word)]
        while re.match(r"[A-Z_]+=", words[0]):
            del words[0]
        yield words, re.sub(r"(?m)^# ", "", comments)


def _expanded(word):
    """`a{b,c}` as a shell reads it."""
    if found := re.fullmatch(r"(\S*)\{(\S+,\S+)\}(\S*)", word):
        return [found[1] + each + found[3] for each in found[2].split(",")]
    return [word]
