"""Imports point one way, from each package to those above it in `ORDER`."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]
ORDER = [
    *("errors", "digests", "files", "buckets", "settings", "sharding"),
    *("ops", "text", "backbone", "data", "memory", "evaluate", "retrieval", "train", "study"),
    *("report", "demo", "cli", "__main__"),
]
LOADED_ON_USE = {"Memory": "memory", "gmr_loss": "train", "load_backbone": "backbone"}


def imports(*paths):
    """Each file with every dotted name that it imports from jaxmem, inside functions too."""
    for path in paths:
        for file in [path] if path.is_file() else path.rglob("*.py"):
            for node in ast.walk(ast.parse(file.read_bytes())):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    assert not getattr(node, "level", 0), f"{file} has a relative import"
                    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                    for name in (prefix + alias.name for alias in node.names):
                        if name.startswith("jaxmem."):
                            yield file.relative_to(ROOT), name.removeprefix("jaxmem.")


def home(name):
    first = name.partition(".")[0]
    return {**LOADED_ON_USE, "InputError": "errors", "__version__": "errors"}.get(first, first)


def test_imports_point_one_way():
    backwards = [
        f"{file} imports {name}"
        for file, name in imports(ROOT / "jaxmem")
        if (own := home(file.parts[1])) != "__init__"
        and (ORDER.index(home(name)) > ORDER.index(own) or (own, home(name)) == ("memory", "data"))
    ]
    assert backwards == []
