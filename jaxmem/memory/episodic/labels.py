"""Speakers, times and sources. A state spells each once, and its slots hold their numbers."""

import unicodedata
from collections.abc import Iterable, Sequence

import jax
import numpy as np
from jaxtyping import UInt

from jaxmem.errors import InputError
from jaxmem.memory.episodic import slots
from jaxmem.memory.episodic.slots import EpisodicState

Labels = tuple[str, str, str]
"""A speaker, a time and a source, each empty if it is not known."""

LABEL_BYTES = 160
_MOST_NAMES = 2**16


def checked(what: str, label: object) -> str:
    if label is None:
        return ""
    if not isinstance(label, str):
        raise InputError(f"{what} must be text, not {label!r:.60}")
    if not label.strip() or any(unicodedata.category(char) in ("Cc", "Cs") for char in label):
        raise InputError(f"{what} must be one line of text, not {label!r:.60}")
    if len(label.encode()) > LABEL_BYTES:
        raise InputError(f"{what} may take {LABEL_BYTES} bytes, and {label!r:.60} takes more")
    return label


def names_of(state: EpisodicState) -> list[str]:
    """By number. Number 0 is the empty one."""
    spelled = np.asarray(state.names).tobytes().rstrip(b"\0")
    return ["", *spelled.decode().split("\0")] if spelled else [""]


def fit(state: EpisodicState, names: Iterable[str]) -> bool:
    distinct = set(names) - {""}
    needed = sum(len(name.encode()) + 1 for name in distinct)
    return needed <= len(state.names) and len(distinct) < _MOST_NAMES


def entered(
    state: EpisodicState, labels: Sequence[Labels]
) -> tuple[EpisodicState, UInt[np.ndarray, "N 3"], int]:
    """`state` knowing `labels`, their numbers, and how many episodes went to make room for them."""
    new, evicted = [name for each in labels for name in each], 0
    if not fit(state, [*names_of(state), *new]):
        state = tidied(state)
    while not fit(state, [*names_of(state), *new]):
        state, count = _evicting_some(state)
        evicted += count
    numbers = {name: number for number, name in enumerate(dict.fromkeys([*names_of(state), *new]))}
    numbered = np.array([numbers[name] for name in new], np.uint16).reshape(-1, 3)
    return _spelling(state, list(numbers)), numbered, evicted


def tidied(state: EpisodicState) -> EpisodicState:
    """Only the names that are in use, in order of first use: the rest leave no trace."""
    names, labels = names_of(state), np.asarray(state.slots.labels)
    used = [0, *labels[np.argsort(state.slots.serial, stable=True)].ravel().tolist()]
    kept = list(dict.fromkeys(used))
    renumbered = np.zeros(len(names), np.uint16)
    renumbered[kept] = np.arange(len(kept))
    state = state._replace(slots=state.slots._replace(labels=jax.device_put(renumbered[labels])))
    return _spelling(state, [names[number] for number in kept])


def _spelling(state: EpisodicState, names: Sequence[str]) -> EpisodicState:
    spelled = "\0".join(names[1:]).encode().ljust(len(state.names), b"\0")
    return state._replace(names=jax.device_put(np.frombuffer(spelled, np.uint8)))


def _evicting_some(state: EpisodicState) -> tuple[EpisodicState, int]:
    """Without the labelled episodes that stand lowest, a hundredth of the slots at a time."""
    held, size = jax.device_get(state.slots), len(state.slots.serial)
    standing = np.asarray(slots.standing(held.worth, state.written - held.serial, size))
    labelled = np.flatnonzero(held.labels.any(axis=1))
    lowest = np.unique(held.episode[labelled[np.argsort(standing[labelled])[: size // 100 + 1]]])
    left = slots.without(state.slots, np.isin(held.episode, lowest))
    return tidied(state._replace(slots=left)), len(lowest)
