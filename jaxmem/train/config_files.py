"""A config's values: from its TOML file, the configs that it extends, and flags."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxmem.errors import InputError, unknown_name
from jaxmem.files import user_path
from jaxmem.text.decoding import read_text

_SHIPPED = Path(__file__).parent.parent / "configs"


def read_settings(name_or_path: str, overrides: Sequence[str]) -> dict[str, Any]:
    values = _read(_find(name_or_path, Path()), ())
    for override in overrides:
        dotted, equals, value = override.partition("=")
        if not equals:
            raise InputError(f"give --config.{dotted} its value as --config.{dotted}=VALUE")
        *groups, key = dotted.split(".")
        group = values
        for name in groups:
            group = _member(group, name, dotted)
        if not isinstance(group, dict):
            raise InputError(f"unknown config key {dotted!r}: {groups[-1]} is not a group")
        group[key] = value
    return values


def _member(group: Any, name: str, dotted: str) -> Any:
    """A group's member, or a list's by its number. The number after the last adds one."""
    if isinstance(group, dict):
        return group.setdefault(name, [{}] if name in ("sources", "sizes", "trials") else {})
    if not isinstance(group, list) or name not in map(str, range(len(group) + 1)):
        raise InputError(f"unknown config key {dotted!r}: there is no group {name}")
    if int(name) == len(group):
        group.append({})
    return group[int(name)]


def _find(name_or_path: str, folder: Path) -> Path:
    if (path := folder / user_path(name_or_path)).is_file():
        return path
    shipped = {file.stem: file for file in _SHIPPED.glob("*.toml")}
    if name_or_path not in shipped:
        raise unknown_name("config file or name", name_or_path, shipped)
    return shipped[name_or_path]


def _read(path: Path, extending: tuple[Path, ...]) -> dict[str, Any]:
    """`extends` names a shipped config, or a file from this one's folder."""
    if any(map(path.samefile, extending)):
        raise InputError(f"configs extend in a circle: {' -> '.join(map(str, (*extending, path)))}")
    try:
        values = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    if not values:
        raise InputError(f"{path} has no settings")
    for name, group in values.items():
        if isinstance(group, dict) and "extends" in group:
            raise InputError(f"{path}: move `extends` from [{name}] to the top, above every table")
    if (base := values.pop("extends", None)) is None:
        return values
    if not isinstance(base, str):
        raise InputError(f"{path}: extends must be one config's name or file, not {base!r}")
    try:
        found = _find(base, path.parent)
    except InputError as error:
        raise InputError(f"{path} extends an {error}") from error
    return _merged(_read(found, (*extending, path)), values)


def _merged(base: Any, own: Any) -> Any:
    """Tables merge key by key. Anything else, a list too, is replaced whole."""
    if not (isinstance(base, dict) and isinstance(own, dict)):
        return own
    return base | {key: _merged(base.get(key), value) for key, value in own.items()}
