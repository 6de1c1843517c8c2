"""Builds frozen dataclasses from TOML or JSON data, refusing unknown keys and wrong types."""

import dataclasses
import math
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

from jaxmem.errors import InputError, unknown_name

Settings = TypeVar("Settings")

_DESCRIPTIONS = {
    int: "a whole number",
    float: "a finite number",
    str: "text",
    bool: "true or false",
}

# A field's bounds go with its type.
Natural = Annotated[int, 0]
Positive = Annotated[int, 1]
Amount = Annotated[float, 0]
Share = Annotated[float, 0, 1]


@dataclasses.dataclass(frozen=True)
class Bounded:
    """Holds each field of the type `Annotated[number, least, most]` to those bounds."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if bounds := getattr(field.type, "__metadata__", ()):
                require_at_least(bounds[0], self, field.name)
                if bounds[1:] and (value := getattr(self, field.name)) > bounds[1]:
                    raise InputError(f"{field.name} must be at most {bounds[1]}, but is {value}")


def build(cls: type[Settings], values: Any, prefix: str = "") -> Settings:
    """Makes a `cls` from nested mappings. A string may stand for any value, as in a flag."""
    if not isinstance(values, Mapping):
        raise InputError(f"{prefix.rstrip('.')} is a group of settings, but got {values!r}")
    hints = typing.get_type_hints(cls)
    kinds = {field.name: hints[field.name] for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
    for key in values.keys() - kinds.keys():
        raise unknown_name("config key", prefix + key, [prefix + name for name in kinds])
    fields = {key: convert(kinds[key], value, prefix + key) for key, value in values.items()}
    try:
        return cls(**fields)
    except InputError as error:
        raise InputError(f"{prefix}{error}") from error


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"a": {"b": 1}}` as `{"a.b": 1}`."""
    flat = {}
    for key, value in values.items():
        name = prefix + key
        flat.update(flatten(value, f"{name}.") if isinstance(value, Mapping) else {name: value})
    return flat


def take(values: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """Removes from `values` those of the keys, each like `group.name`, that it has."""
    taken = {}
    for key in keys:
        group, name = key.split(".")
        if isinstance(values.get(group), dict) and name in values[group]:
            taken[key] = values[group].pop(name)
    return taken


def require_at_least(minimum: float, settings: object, *names: str) -> None:
    for name in names:
        if (value := getattr(settings, name)) < minimum:
            raise InputError(f"{name} must be at least {minimum}, but is {value}")


def convert(kind: Any, value: Any, name: str) -> Any:
    """`value` as a `kind`. A kind that only a user's own class has takes it as it is."""
    if typing.get_origin(kind) in (types.UnionType, typing.Union):
        kinds = [each for each in typing.get_args(kind) if each is not types.NoneType]
        if value is not None and len(kinds) == 1:
            return convert(kinds[0], value, name)
    if typing.get_origin(kind) is dict:
        if not isinstance(value, Mapping):
            raise InputError(f"{name} is a group of settings, but got {value!r}")
        return dict(value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return build(kind, value, f"{name}.")
    if typing.get_origin(kind) is tuple:
        if isinstance(value, str):
            value = [item.strip() for item in value.strip("()[]").split(",") if item.strip()]
        if not isinstance(value, list | tuple):
            raise InputError(f"{name} must be a list, but is {value!r}")
        return tuple(convert(typing.get_args(kind)[0], item, name) for item in value)
    if kind is str and type(value) is int:  # Such as a length, which may also be written "4k".
        return str(value)
    if kind not in _DESCRIPTIONS:
        return tuple(value) if isinstance(value, list) else value
    error = InputError(f"{name} must be {_DESCRIPTIONS[kind]}, but is {value!r}")
    if kind is bool and isinstance(value, str):
        if value.lower() not in ("true", "false"):
            raise error
        return value.lower() == "true"
    if type(value) not in (kind, str) and (kind, type(value)) != (float, int):
        raise error
    try:
        converted = kind(value)
    except ValueError:
        raise error from None
    if kind is float and not math.isfinite(converted):
        raise error
    return converted
