"""Notices a table row whose cells an unquoted delimiter has pushed along.

Counting cells cannot, where the columns that they spill into may be left out.
"""

import re
from collections.abc import Sequence

_QUESTION = re.compile(
    r".*(?:[?\uff1f\u061f]\W*$|___)"
    r"|\W*(?:wh[oaeiy]\w*|how|is|are|was|were|do|does|did|can|name)\b",
    re.IGNORECASE | re.DOTALL,
)
_KINDS = ("once", "stable", "updated", "multi_hop", "cloze", "absent")


def is_shifted(
    names: Sequence[str], cells: Sequence[str], typed: str, delimiter: str, is_long: bool
) -> bool:
    """Whether the row that the file has as `typed` seems to be.

    Args:
        is_long: It has more cells, if only empty ones, than the header and most rows have.
    """
    cells = [*cells, *[""] * (len(names) + 1 - len(cells))]
    places = [names.index(name) for name in ("statement", "question", "answer")]
    statement, question, answer = (cells[place] for place in places)
    spill = max(places) + 1
    # Where a space follows every delimiter, it tells only if the row ends as a sentence does.
    is_spaced = delimiter not in typed.rstrip(f"{delimiter} ").replace(f"{delimiter} ", "")
    space_tells = not is_spaced or answer.endswith(".") or answer.startswith(("and ", "or "))

    def reads_on(place: int) -> bool:
        """Whether the delimiter before this cell is typed as it would be inside a sentence."""
        before, cell = cells[place - 1], cells[place]
        in_prose = cell and delimiter in ",;" and f"{before}{delimiter} {cell}" in typed
        return bool(in_prose) and space_tells and not before.endswith((".", "!", "?"))

    is_quoted = answer.casefold() in statement.casefold()
    if reads_on(places[1]) and not (is_quoted or _QUESTION.match(question)):
        return True  # The question is the rest of the statement.
    if not cells[spill] or cells[spill].lower() in _KINDS:
        return False
    holds_question = answer.endswith("?") and not (question.endswith("?") or is_quoted)
    stands_out = reads_on(spill) and f"{delimiter}{cells[spill - 1]}{delimiter} " in typed
    head, tail = cells[spill - 1 : spill + 1]
    # The last of the three cells is the rest of a statement or an answer.
    is_rest = reads_on(spill - 1) and "question" not in names[spill - 2 : spill] and not is_quoted
    is_cut_number = (
        head[-1:].isdigit()
        and re.match(r"\d{3}\b", tail)
        and head + tail in statement.replace(delimiter, "")
    )
    overflows = is_long and cells[len(names) - 1]
    return bool(holds_question or stands_out or is_rest or is_cut_number or overflows)
