"""Rules by name: those in `RULES`, and those of installed packages.

A name may come from a stored file, so it only ever chooses among these. It is never imported.
"""

import dataclasses
import importlib.metadata
from typing import Any

from jaxmem.errors import InputError, unknown_name
from jaxmem.ops.delta import Delta
from jaxmem.ops.ridge import Ridge
from jaxmem.ops.rule import Rule, learns
from jaxmem.ops.slots import Slots

ENTRY_POINTS = "jaxmem.rules"
DIMENSIONS = ("size", "key_dim", "value_dim")

RULES: dict[str, type[Rule[Any]]] = {"delta": Delta, "ridge": Ridge, "slots": Slots}


def find_rule(name: str) -> type[Rule[Any]]:
    return RULES.get(name) or _installed(name)


def name_rule(rule: type[Rule[Any]]) -> str:
    """The name by which `find_rule` finds `rule`. One that has none gets that of its class."""
    check_rule_class(rule)
    names = [name for name, known in RULES.items() if known is rule]
    names += [
        entry.name
        for entry in importlib.metadata.entry_points(group=ENTRY_POINTS)
        # Loading the others could be slow, or fail.
        if entry.attr == rule.__name__ and entry.name not in RULES and _load(entry) is rule
    ]
    if names:
        return names[0]
    # A class that is defined again, as in a notebook, takes its own place.
    if RULES.get(rule.__name__, rule).__name__ != rule.__name__:
        raise InputError(f"there is a rule named {rule.__name__} already; rename the class")
    RULES[rule.__name__] = rule
    return rule.__name__


def check_rule_class(rule: Any) -> None:
    if not isinstance(rule, type):
        raise InputError(f"expected a rule's class, with its options apart, not {rule!r:.80}")
    if not dataclasses.is_dataclass(rule) or rule.__hash__ is None:
        raise InputError(f"the rule {rule.__name__} must be a frozen dataclass")
    fields = {field.name: field.default for field in dataclasses.fields(rule)}
    missing = [name for name in DIMENSIONS if name not in fields]
    missing += [name for name in ("init", "write", "read", "occupancy") if not hasattr(rule, name)]
    if learns(rule) and fields.get("params", ()) is not None:
        missing.append("the field `params: Any = None`, for what its init_params returns")
    if missing:
        raise InputError(f"the rule {rule.__name__} lacks {', '.join(missing)}; see ops.Rule")


def _installed(name: str) -> type[Rule[Any]]:
    entries = importlib.metadata.entry_points(group=ENTRY_POINTS)
    if not (found := {entry.value: entry for entry in entries.select(name=name)}):
        error = unknown_name("rule", name, {*RULES, *entries.names})
        raise InputError(
            f"{error} (for another, install its package, or give Memory.load its class)"
        )
    if len(found) > 1:
        raise InputError(f"{' and '.join(sorted(found))} are both installed as the rule {name!r}")
    rule = _load(*found.values())
    check_rule_class(rule)
    return rule


def _load(entry: importlib.metadata.EntryPoint) -> Any:
    try:
        return entry.load()
    except (ImportError, AttributeError) as error:
        raise InputError(f"cannot load the rule {entry.name!r}, {entry.value}: {error}") from error
