import jax
import numpy as np
import pytest

import jaxmem
from jaxmem import InputError
from jaxmem.evaluate import (
    FullContext,
    MemoryReader,
    NoContext,
    Prompts,
    SlidingWindow,
    TextStore,
    run_strata,
)
from tests.evaluate.oracles import numbered_stream

PLAIN = Prompts(question="{context}|{question}", recital="{context}|{question}")
NOTES = [f"Box {i} holds the {i}th thing." for i in range(40)]


@pytest.fixture(scope="module")
def backbone(tiny_model):
    return jaxmem.load_backbone(tiny_model)


def shown(reader, chunks, question="?"):
    [reply] = reader.answer([reader.write(reader.empty(), chunks)], [question], 4)
    return reply.text.partition("|")[0]


def test_sharing_a_context_changes_no_reply(backbone):
    reader = FullContext(backbone, PLAIN)
    sizes = [12, 12, 12, 13, 13, 13, 1, 0]
    states = {size: reader.write(reader.empty(), NOTES[:size]) for size in sizes}
    questions = ["Who?", "Where is it?", "Which one?"] * 2 + ["Who?"] * 2
    replies = reader.answer([states[size] for size in sizes], questions, 4)
    whole = [
        backbone.tokenizer.chat("\n".join(NOTES[:size]) + f"|{question}")
        for size, question in zip(sizes, questions, strict=True)
    ]
    assert [reply.text for reply in replies] == [each.text for each in backbone.generate(whole, 4)]
    assert [reply.prompt_tokens for reply in replies] == list(map(len, whole))


def test_a_growing_context_is_read_once(backbone, prefilled):
    reader = FullContext(backbone)
    for size in (20, 20, 30, 40):
        replies = reader.answer([tuple(NOTES[:size])] * 3, ["a?", "b?", "c?"], 4)
    assert replies[2].text == "\n".join(NOTES) + "\n\nQuestion: c?\nAnswer in one short sentence."
    assert len(prefilled) == 3
    assert backbone.tokenizer.count("\n".join(NOTES)) < sum(prefilled) < replies[0].prompt_tokens


def test_a_context_past_the_window_is_out_of_range_and_not_cut(backbone, prefilled):
    reader, state = FullContext(backbone, PLAIN), tuple(NOTES)
    room = backbone.config.max_positions - reader.answer([state], ["?"], 1)[0].prompt_tokens
    assert not reader.answer([state], ["?"], room)[0].out_of_range
    assert reader.answer([state], ["?"], room + 1)[0].out_of_range
    replies = reader.recite([state * 50, state[:1]], ["?", "?"], 4)
    assert [(r.text, r.out_of_range) for r in replies] == [("", True), (f"{NOTES[0]}|?", False)]


def test_users_text_is_not_a_template(backbone, prefilled):
    text = "{question} {context} {0} \\1"
    [reply] = FullContext(backbone, PLAIN).answer([(text,)], [text], 4)
    assert reply.text == f"{text}|{text}"
    with pytest.raises(InputError, match="once each"):
        Prompts(question="{question}")


def test_a_window_holds_the_last_tokens_that_fit_its_bytes(backbone, prefilled):
    reader = SlidingWindow(
        backbone, backbone.tokens_within(30 * backbone.kv_bytes_per_token + 1), PLAIN
    )
    assert reader.capacity_tokens("") == 30
    assert "\n".join(NOTES).endswith(context := shown(reader, NOTES))
    assert backbone.tokenizer.count(context) in (29, 30)
    assert shown(NoContext(backbone, PLAIN), NOTES) == ""
    with pytest.raises(InputError, match="hold no window"):
        backbone.tokens_within(1)


def test_a_store_searches_the_newest_text_that_fits(backbone, prefilled):
    notes = [
        "Ada lives in Oslo.",
        "猫は東京にいます。",
        "Ben likes tea.",
        "Ada lives in Lima.",
        "…",
    ]
    size = sum(len(note.encode()) for note in notes)

    def search(question, size=size, hits=3):
        return shown(TextStore(backbone, size, hits, PLAIN), notes, question).splitlines()

    assert search("Where is Ada living?") == [notes[0], notes[3]]
    assert search("Where is Ada living?", hits=1) == [notes[3]]
    assert search("Where is Ada living?", size=size - 1) == [notes[3]]
    assert search("猫はどこ") == [notes[1]]
    assert search("Zebras?") == search("Who?") == search("Ada", size=4) == []


def test_probing_leaves_a_memory_as_it_was(tiny_memory, tmp_path):
    class Watched(MemoryReader):
        def answer(self, states, questions, max_tokens):
            before = jax.tree.map(np.array, states)
            replies = super().answer(states, questions, max_tokens)
            jax.tree.map(np.testing.assert_array_equal, before, states)
            self.last = states[-1]
            return replies

    memory, stream = jaxmem.Memory.load(tiny_memory), numbered_stream(4)
    reader = Watched(memory)
    results = run_strata(reader, [stream], tmp_path, ages=[1], batch_size=1, max_tokens=4)
    unprobed = memory.empty()
    for chunk in stream.chunks:
        unprobed = memory.write_chunks(unprobed, [chunk.text])
    jax.tree.map(np.testing.assert_array_equal, reader.last, unprobed)
    assert results["state_bytes"] == memory.state_bytes
    assert all(row["log_likelihood"] < 0 for row in results["ages"])


@pytest.mark.real
def test_a_memory_finds_likely_only_what_it_holds():
    reader = MemoryReader(jaxmem.Memory.load("associative"))
    state = reader.write(reader.empty(), ["Mara Voss lives in Tarnow."])
    states, answers = [state, state, reader.empty()], ["Tarnow", "Lima", "Tarnow"]
    right, *wrong = reader.log_likelihoods(states, ["Where does Mara Voss live?"] * 3, answers)
    assert right > -0.1 and max(wrong) < -5
