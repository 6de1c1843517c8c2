"""Cutting text into sentences. The abbreviations that it knows are English."""

import re
from collections.abc import Iterator

from jaxmem.text.lines import unwrapped


def _any_of(names: str) -> str:
    return f"(?:{'|'.join(map(re.escape, names.split()))})"


_CLOSERS = "\"')\\]\u201d\u2019\u00bb\u300d\u300f\uff09"
_OPENERS = "\"'([\u201c\u2018\u00ab"
_CJK_STOPS = "\u3002\uff01\uff1f"
_STOP = re.compile(
    rf"(?<![.!?\u2026])[.!?\u2026\u0964\u061f]++[{_CLOSERS}]*+ |[{_CJK_STOPS}]+[{_CLOSERS}]*+ ?"
)
_CONTEXT = 40  # The characters on either side of a full stop that decide what it is.
_LAST_WORD = re.compile(r"(?<![\w'\u2019./-])\w[\w.]*$")
_LIST_NUMBER = re.compile(r"\d{1,3}")

_NEVER_LAST = re.compile(
    _any_of(
        """Mr Mrs Ms Mx Messrs Mme Mlle Smt Prof Rev Fr Hon Pres Sen Rep Gov Amb Atty Supt Insp Det
        Adm Brig Capt Cdr Cmdr Col Cpl Gen Lt Lieut Maj Pvt Sgt v vs cf viz e.g i.e E.g I.e
        approx Approx incl excl esp"""
    )
)
_BEFORE_A_NAME = re.compile(_any_of("Dr St Ste Mt Ft Pt"))
_STREET = re.compile(r"(?:\d|\bon) (?:(?:[A-Z][a-z]+|\d+[a-z]{2}) ){1,2}St$")
# These can also end a sentence. Any word without a vowel, such as Rs or Bldg, is taken for one.
_SHORT_FORM = re.compile(
    _any_of(
        """No Nos Art Fig Figs Sec Sat Sun Wed Mar Co Re Op Ed Ex Est est Mon Tue Tues Thu Thur
        Thurs Fri Jan Feb Apr Jun Jul Aug Sep Sept Oct Nov Dec Ave Hwy Pkwy Inc Corp Bros Esq Univ
        Assn Assoc Inst al c ca p oz"""
    )
    + "|(?i:"
    + _any_of("apt avg chap dept eq etc ext govt max min misc para qty ref tel temp tbsp vol")
    + r")|[B-DF-HJ-NP-TV-Zb-df-hj-np-tv-xz][b-df-hj-np-tv-xz]{1,4}"
    + r"|[ap]\.m|(?:Ph|Ed|[BM])\.(?:D|Sc|Ed|Eng|Phil)"
)
_INITIALS = re.compile(r"(?:[A-Z]\.)*[A-Z]|(?:[a-z]\.)+[a-z]")
# What stands before a letter that is a label, as in "row F", and so is nobody's initial.
_BEFORE_A_LABEL = re.compile(
    r"\b(?:(?:in|on|at|into) [a-z]+|an?|(?i:"
    + _any_of(
        """aisle annex appendix area bay bin block box building bus cabin category class column
        concourse deck division dock door drive entrance exhibit exit figure flat floor form gate
        grade group hepatitis item lab letter level line list locker lot model option part phase
        pier plan platform rack room route row schedule seat section sector series shelf side site
        size slot stage step suite table team terminal tier tower track type unit version vitamin
        war ward wing zone"""
    )
    + r")) [A-Z]$"
)
_LETTER_AS_VALUE = re.compile(r"\b(?:is|was|are|were) [A-Z]$")
_NEW_CLAUSE = re.compile(r"(?:[A-Z]\w+ ?){1,2}(?:['\u2019]s|(?<= )(?:is|was|has|had|got)) ")
_SENTENCE_OPENER = re.compile(
    _any_of(
        """The A An It Its He His She Her They Their We Our You Your I My This That These Those
        There But And In On At If When What Who Why How After Then However"""
    )
    + r"(?:['\u2019][a-z]{1,2})?,? "
)
_LOWER_CASE_OPENER = re.compile(r"(?:the|my|our|i|it|he|she|we|they) ")
_AFTER_A_TIME = re.compile(r"(?:[A-Z][a-z]+day|[A-Z]{1,3}T|UTC)\b(?! (?:is|was) )")


def split_sentences(text: str) -> list[str]:
    """The sentences of a text, with whitespace collapsed. A line of a list counts as one."""
    return [sentence.strip() for sentence in spaced_sentences(text)]


def spaced_sentences(text: str) -> Iterator[str]:
    """Sentences with the space that followed them, so that joining them invents none."""
    for block in unwrapped(text):
        start = 0
        for stop in _STOP.finditer(block):
            before = block[max(start, stop.start() - _CONTEXT) : stop.start()]
            after = block[stop.end() : stop.end() + _CONTEXT]
            if after and _ends_sentence(before, stop[0], after.lstrip(_OPENERS)):
                yield block[start : stop.end()]
                start = stop.end()
        yield block[start:] + " "


def _ends_sentence(before: str, stop: str, after: str) -> bool:
    if stop[0] in _CJK_STOPS:
        return True
    if stop != ". ":
        return not after[:1].islower()
    word = found[0] if (found := _LAST_WORD.search(before)) else ""
    if _NEVER_LAST.fullmatch(word) or _LIST_NUMBER.fullmatch(before):
        return False
    opens = bool(_SENTENCE_OPENER.match(after))
    if _BEFORE_A_NAME.fullmatch(word) and not _STREET.search(before):
        return opens
    if _SHORT_FORM.fullmatch(word):
        goes_on = word.endswith(".m") and _AFTER_A_TIME.match(after)
        return bool(_LOWER_CASE_OPENER.match(after)) or (after[:1].isupper() and not goes_on)
    if _INITIALS.fullmatch(word):
        return opens or _ends_in_label(before, after)
    return True


def _ends_in_label(before: str, after: str) -> bool:
    if _LETTER_AS_VALUE.search(before):
        return bool(_NEW_CLAUSE.match(after) or _LOWER_CASE_OPENER.match(after))
    is_next = _LOWER_CASE_OPENER.match(after) or not (after[:1].islower() or after[1:2] == ".")
    return bool(is_next and _BEFORE_A_LABEL.search(before))
