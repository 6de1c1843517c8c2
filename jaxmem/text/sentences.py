"""Cutting text into sentences. It knows English abbreviations and German ordinals."""

import re
from collections.abc import Iterator

from jaxmem.text.lines import CJK_STOPS, CLOSERS, STOPS, paragraphs, unwrapped


def _any_of(names: str) -> str:
    return f"(?:{'|'.join(map(re.escape, names.split()))})"


_OPENERS = "\"'([\u201c\u2018\u00ab"
_STOP = re.compile(rf"(?<![.!?\u2026])[{STOPS}]++[{CLOSERS}]*+ |[{CJK_STOPS}]+[{CLOSERS}]*+ ?")
_CONTEXT = 40  # The characters on either side of a full stop that decide what it is.
_LAST_WORD = re.compile(r"(?<![\w.])(?<!\w['\u2019])\w[\w.]*$")
_LIST_NUMBER = re.compile(r"\d{1,3}")

_NEVER_LAST = re.compile(
    _any_of(
        """Mr Mrs Ms Mx Messrs Mme Mlle Smt Prof Rev Fr Hon Pres Sen Rep Gov Amb Atty Supt Insp Det
        Adm Brig Capt Cdr Cmdr Col Cpl Gen Lt Lieut Maj Pvt Sgt vs cf viz e.g i.e E.g I.e
        incl excl esp"""
    )
)
_VERSUS = re.compile(r"[A-Z][a-z]+ v$")
_BEFORE_A_NAME = re.compile(_any_of("Dr St Ste Mt Ft Pt"))
_STREET = re.compile(r"(?:\d|\bon) (?:(?:[A-Z][a-z]+|\d+[a-z]{2}) ){1,2}St$")
# These can also end a sentence. So can a capitalised word without a vowel, such as Rs or Bldg.
_SHORT_FORM = re.compile(
    _any_of(
        """No Nos Art Fig Figs Sec Mar Co Re Op Ex Est est Jan Feb Apr Jun Jul Aug Sep Sept Oct Nov
        Dec Ave Hwy Pkwy Inc Corp Bros Esq Univ Assn Assoc Inst al c ca p pp rs"""
    )
    + r"|(?i:approx|etc|ext|vol)|[B-DF-HJ-NP-TV-Z][b-df-hj-np-tv-xz]{1,4}"
    + r"|[ap]\.m|(?:Ph|Ed|[BM])\.(?:D|Sc|Ed|Eng|Phil)"
)
# These often end one, as names, units or passwords.
_MAYBE_SHORT = re.compile(
    "(?i:"
    + _any_of(
        """apt avg chap dept ed eq govt max min misc oz para qty ref tel temp
        mon tue tues wed thu thur thurs fri sat sun"""
    )
    + ")|[b-df-hj-np-tv-xz]{2,5}"
)
_LINK = r"(?:and|or|of|per|in|on|at|by|for|with|from|to)\b"
_GOES_ON = re.compile(rf"{_LINK}|\d++(?! (?!{_LINK})[a-z]+ [a-z])")
_INITIALS = re.compile(rf"(?<![^ {_OPENERS}])(?:(?:[A-Z]\.-?)*[A-Z]|(?:[a-z]\.)+[a-z])$")
# What stands before a letter that is a label, as in "row F", and so is nobody's initial.
_BEFORE_A_LABEL = re.compile(
    r"(?<![Tt]he )\b(?i:"
    + _any_of(
        """aisle annex appendix area bay bin block box building bus cabin category class column
        concourse court deck division dock door drawer drive entrance exhibit exit figure flat floor
        folder form garage gate grade group hall hepatitis item lab lane letter level line list
        locker lot model office option part phase pier plan platform rack room route row schedule
        seat section sector series shelf side site size slot stage step studio suite table team
        terminal tier tower track type unit version vitamin war ward warehouse wing zone"""
    )
    + r") [A-Z]$"
)
_VALUE = re.compile(r"\b(?:is|was|are|were|got|gets|has|had) (?:an? )?\w+$")
_NEW_CLAUSE = re.compile(
    r"[A-Z]\w+(?: [A-Z]\w+)?(?:['\u2019]s(?: [a-z]+){0,2})? (?:is|was|has|had|got|gets|did) "
)
_SENTENCE_OPENER = re.compile(
    _any_of(
        """The A An It Its He His She Her They Their We Our You Your I My This That These Those
        There But And In On At If When What Who Why How After Then However"""
    )
    + r"(?:['\u2019][a-z]{1,2})?,? "
)
_LOWER_CASE_OPENER = re.compile(r"(?:the|my|our|i|it|he|she|we|they) ")
# German writes ordinals with a full stop: "im 3. Stock", "am 31.8. um 9", "bis 31. August".
_ORDINAL = re.compile(r"(?<!\bI )\b(?i:am|im|vom|zum|zur|beim|der|das|den|dem|des) \d{1,3}$")
_DAY = re.compile(r"(?<![\d.,:])[0-3]?\d$")
_LEADS_TO_A_DAY = re.compile(
    r"(?:\b(?i:ab|bis|seit|und)|(?:tag|Mittwoch),?|\d\. ?[-\u2013]) ?\d\d?$"
)
_SHARED_MONTH = r"(?:April|August|September|November)\b"
_GERMAN_MONTH = re.compile(
    rf"(?:Januar|Jänner|Februar|März|Mai|Ju[nl]i|Oktober|Dezember)\b|{_SHARED_MONTH} \d{{4}}"
)
_DAY_AND_MONTH = re.compile(r"(?<!\bI )\b(?i:am|vom|zum|den|dem|ab|bis|seit) \d\d?\. ?\d\d?$")
_AFTER_A_TIME = re.compile(r"(?:[A-Z][a-z]+day|[A-Z]{1,3}T|UTC)\b(?! (?:is|was) )")


def split_sentences(text: str) -> list[str]:
    """The sentences of a text, with whitespace collapsed. A line of a list counts as one."""
    return [sentence.strip() for sentence in spaced_sentences(text)]


def spaced_sentences(text: str) -> Iterator[str]:
    """Sentences with the space that followed them, so that joining them invents none."""
    for block in (each for lines in paragraphs(text.splitlines()) for each in unwrapped(lines)):
        start = 0
        for stop in _STOP.finditer(block):
            before = block[max(start, stop.start() - _CONTEXT) : stop.start()]
            after = block[stop.end() : stop.end() + _CONTEXT]
            if after and _ends_sentence(before, stop[0], after.lstrip(_OPENERS)):
                yield block[start : stop.end()]
                start = stop.end()
        yield block[start:] + " "


def _ends_sentence(before: str, stop: str, after: str) -> bool:
    if stop[0] in CJK_STOPS:
        return True
    if stop != ". ":
        return not after[:1].islower()
    word = found[0] if (found := _LAST_WORD.search(before)) else ""
    if _NEVER_LAST.fullmatch(word) or _VERSUS.search(before) or _LIST_NUMBER.fullmatch(before):
        return False
    if word[-1:].isdigit() and _is_german_ordinal(before, after):
        return False
    opens = bool(_SENTENCE_OPENER.match(after))
    if _BEFORE_A_NAME.fullmatch(word) and not _STREET.search(before):
        return opens
    if _SHORT_FORM.fullmatch(word):
        goes_on = word.endswith(".m") and _AFTER_A_TIME.match(after)
        return after[:1].isupper() and not goes_on
    if _MAYBE_SHORT.fullmatch(word):
        # A writer who uses capitals would have marked a new sentence with one.
        is_unmarked = after[:1].islower() and not (before.islower() or _VALUE.search(before))
        return not (is_unmarked or _GOES_ON.match(after))
    if _INITIALS.search(before):
        return opens or _ends_in_label(before, after)
    return True


def _is_german_ordinal(before: str, after: str) -> bool:
    if _DAY_AND_MONTH.search(before):
        return not after[:1].isupper()
    if _LEADS_TO_A_DAY.search(before) and re.match(_SHARED_MONTH, after):
        return True
    return bool(_ORDINAL.search(before) or (_DAY.search(before) and _GERMAN_MONTH.match(after)))


def _ends_in_label(before: str, after: str) -> bool:
    if _VALUE.search(before):
        return bool(_NEW_CLAUSE.match(after) or _LOWER_CASE_OPENER.match(after))
    is_next = _LOWER_CASE_OPENER.match(after) or not (after[:1].islower() or after[1:2] == ".")
    return bool(is_next and _BEFORE_A_LABEL.search(before))
