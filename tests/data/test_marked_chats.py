"""Marks in a chat become facts, with their evidence."""

import pytest

from jaxmem.data.synthetic import marked_chats

TEXT = """
2025-01-02
user: I row for {club=Avon}. I speak {tongues+=Czech}, and own a van{van:yes}.
Ann Roy: I row for Tees{club:trap}. I'll pay{payer:speaker}.
2025-02-03
user: It is {club=Wye} now. I took up {tongues+=Irish} {when=yesterday|2 February 2025}.
user: I resigned{quit:date}, and sold the van{van:ended}.
"""
KEYS = ("club", "tongues", "van", "payer", "when", "quit", "never")


def test_each_kind_of_mark():
    chat = marked_chats.Chat("c", TEXT, {key: [f"{key}?"] for key in KEYS})
    chunks = marked_chats.whole_stream(chat).chunks
    assert chunks[1].text == "(2025-01-02) Ann Roy: I row for Tees. I'll pay."
    assert [(fact.answer, fact.kind) for fact in chunks[-1].facts] == [
        *(("Wye", "updated"), ("Czech, Irish", "several"), ("unknown", "ended")),
        *(("Ann Roy", "once"), ("2 February 2025", "once"), ("2025-02-03", "once")),
        ("unknown", "absent"),
    ]
    spans = chunks[-1].facts[0].evidence
    assert [chunks[at].text[start:end] for at, start, end in spans] == ["s", "Avon", "Wye"]


@pytest.mark.parametrize("split", ["train", "validation"])
def test_no_mark_is_left_and_no_evidence_lies_past_the_cut(split):
    for number in range(len(marked_chats.chats_of(split))):
        chunks = marked_chats.training_stream(split, number).chunks
        assert not any("{" in chunk.text for chunk in chunks)
        assert all(span.chunk < len(chunks) for fact in chunks[-1].facts for span in fact.evidence)


def test_the_splits_share_no_chat():
    train, held = ({x.text for x in marked_chats.chats_of(y)} for y in ("train", "validation"))
    assert held and not train & held
