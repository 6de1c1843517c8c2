"""A progress bar for writing."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

Update = TypeVar("Update")


def with_progress(
    updates: Iterable[Update], text: str, text_of: Callable[[Update], str]
) -> Iterator[Update]:
    """Shown on a terminal only, and only once the wait is noticeable."""
    bar = tqdm(None, "writing", len(text), leave=False, unit_scale=True, delay=3, disable=None)
    with bar:
        for update in updates:
            yield update
            bar.update(len(text_of(update)))
