"""The layout: imports point one way, and the public names are those that the manual shows."""

import ast
import functools
import graphlib
import importlib
import re

import pytest

import jaxmem
from tests import manual
from tests.manual import ROOT

# Each may import only from those before it.
ORDER = [
    *("errors", "importing", "digests", "files", "buckets", "settings", "sharding"),
    *("ops", "nn", "text", "backbone", "data", "memory", "evaluate", "retrieval", "train", "study"),
    *("report", "demo", "cli", "__main__"),
]
KINDS = {"associative", "episodic"}
MODULES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for file in sorted(ROOT.glob("jaxmem/**/*.py"))
}


@functools.cache
def tree(module):
    return ast.parse(MODULES[module].read_bytes())


def imported(nodes):
    """Every dotted name of jaxmem that these statements import."""
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = (prefix + alias.name for alias in node.names)
            yield from (name for name in names if name.startswith("jaxmem."))


def home(name):
    """The module behind a dotted name. `jaxmem` itself only passes names on."""
    if name in MODULES:
        return name
    module, _, last = name.rpartition(".")
    if module == "jaxmem":
        return getattr(getattr(jaxmem, last), "__module__", module)
    return module


def edges(nodes=ast.walk):
    """Which module imports which, inside functions too unless `nodes` leaves those out."""
    pairs = {(module, home(name)) for module in MODULES for name in imported(nodes(tree(module)))}
    return sorted(pair for pair in pairs if "jaxmem" not in pair)


def room(module):
    return module.split(".")[1]


def kind(module):
    return KINDS.intersection(module.split(".")[2:3]) if room(module) in ("memory", "train") else ()


@functools.cache
def public():
    """The `__all__` of each module that has one."""
    has_all = [name for name, file in MODULES.items() if b"\n__all__" in file.read_bytes()]
    return {name: importlib.import_module(name).__all__ for name in has_all}


def test_imports_point_one_way():
    assert {room(module) for module in MODULES if module != "jaxmem"} == set(ORDER)
    assert [(a, b) for a, b in edges() if ORDER.index(room(b)) > ORDER.index(room(a))] == []


def test_no_modules_import_each_other_in_a_circle():
    graph = graphlib.TopologicalSorter()
    for module, other in edges(lambda tree: tree.body):
        graph.add(module, other)
    graph.prepare()


def test_neither_kind_of_memory_imports_the_other():
    assert [(a, b) for a, b in edges() if kind(a) and kind(b) and kind(a) != kind(b)] == []


@pytest.mark.parametrize("name", ["memory", "train"])
def test_one_module_of_a_room_chooses_between_the_kinds(name):
    """The others are shared by both kinds. A package's `__init__` may pass their names on."""
    choosers = {a for a, b in edges() if room(a) == name and not kind(a) and kind(b)}
    assert len(choosers - {f"jaxmem.{name}"}) <= 1, choosers


def test_every_public_name_exists_and_is_shown():
    spans = (span for page in manual.PAGES for span in re.findall("`[^`]+`", manual.prose(page)))
    shown = set(re.findall(r"\w+", " ".join([*spans, *manual.python()])))
    names = [(module, name) for module, names in public().items() for name in names]
    assert [(x, y) for x, y in names if not hasattr(importlib.import_module(x), y)] == []
    assert [(module, name) for module, name in names if name not in shown] == []


def test_the_examples_import_only_public_names():
    names = {name for code in manual.python() for name in imported(ast.walk(ast.parse(code)))}
    offered = {f"{module}.{name}" for module, names in public().items() for name in names}
    assert names - offered - public().keys() == set()
