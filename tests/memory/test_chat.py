"""Chat: what the model is told, how its reply streams, and the command."""

import datetime
import io
import sys

import jax
import pytest

from jaxmem import InputError, Memory, load_backbone
from jaxmem.backbone import Backbone, Tokenizer, streaming
from jaxmem.cli.main import run
from jaxmem.memory.conversation import Conversation
from jaxmem.memory.episodic import chat, prompt, recall
from jaxmem.memory.episodic.answering import Answer, Answerer
from tests.tiny import write_tiny_qwen

CONTROLS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<tool_call>"]
KESTREL = "What does Project Kestrel use?"


class Parrot:
    """A chat model that keeps its prompt. A character is a token."""

    window, count_tokens = 4096, len

    def reply(self, messages, max_tokens):
        self.prompt = messages
        yield from ("Pol", "ly")


def talk(*contents):
    roles = ["assistant", "user"] * len(contents)
    turns = zip(roles[-len(contents) :], contents, strict=True)
    return [{"role": role, "content": content} for role, content in turns]


def notes(memory, state, *contents):
    memory.chat(state, talk(*contents), model := Parrot())
    return model.prompt[-1]["content"].removesuffix(contents[-1])


@pytest.fixture(scope="module")
def state(episodic):
    state = episodic.empty()
    for number in range(12):
        state = episodic.write(state, f"Shelf {number} holds jars.", source=f"shelf {number}")
        if number == 2:
            text = "Bo wrote a parser in May. It runs Project Kestrel nightly."
            state = episodic.write(state, text, "Ann", "2025-03-14", "minutes")
        if number == 8:
            state = episodic.write(state, "Project Kestrel uses Python.", source="wiki")
    return state


@pytest.fixture(scope="module")
def untied(tmp_path_factory):
    """A tied random model only repeats its last token."""
    folder = tmp_path_factory.mktemp("untied")
    return load_backbone(
        write_tiny_qwen(folder, seed=1, tie_word_embeddings=False, num_hidden_layers=1)
    )


def test_notes_have_labels_context_and_written_order(episodic, state):
    told = notes(episodic, state, KESTREL)
    first = told.index("(2025-03-14) Ann: Bo wrote a parser in May. It runs Project Kestrel")
    assert first < told.index("Project Kestrel uses Python.")


def test_an_empty_state_and_small_talk_bring_no_notes(episodic, state):
    assert notes(episodic, episodic.empty(), KESTREL) == ""
    assert notes(episodic, state, "Good morning!") == ""
    assert "Python" in notes(episodic, state, "Tell me about Project Kestrel.")


@pytest.mark.parametrize(
    ("turn", "leans"),
    [("When was that?", True), ("Why?", True), ("And Bo?", True), ("Where does Bo live?", False)],
)
def test_only_a_turn_that_leans_back_is_helped(episodic, state, monkeypatch, turn, leans):
    asked, search = [], recall.recall
    monkeypatch.setattr(recall, "recall", lambda *given: asked.append(given[2]) or search(*given))
    notes(episodic, state, "Hello.", "Hi.", KESTREL, "Python.", turn)
    assert set(asked) == {f"{turn} {KESTREL}" if leans else turn}


def test_the_users_questions_do_not_crowd_out_statements(episodic, state):
    for day in range(1, 31):
        asked = KESTREL if day % 2 else "Where does Project Kestrel use it"
        state = episodic.write(state, asked, "user", f"2025-04-{day:02}", "chat")
    told = notes(episodic, state, "Which tools does Project Kestrel use?")
    assert "uses Python" in told
    assert "user:" not in told


def test_a_question_that_tells_something_is_recalled(episodic, state):
    state = episodic.write(state, "Can my dog Rex eat figs?", "user", source="chat")
    assert "Rex" in notes(episodic, state, "Who is my dog?")


def test_a_message_that_was_written_first_is_not_its_own_evidence(episodic, state):
    said = "Project Kestrel moved to Rust."
    told = notes(episodic, episodic.write(state, said), said)
    assert "Python" in told
    assert "Rust" not in told


def test_a_sure_answer_brings_its_sentence_alone_and_no_hint(episodic, state, monkeypatch):
    cited = tuple(each for each in episodic.episodes(state) if "Python" in each.text)
    monkeypatch.setattr(Answerer, "answer", lambda *_: Answer("Python", 1, False, 0.9, cited))
    assert notes(episodic, state, KESTREL) == "From your memory:\nProject Kestrel uses Python.\n\n"


@pytest.mark.parametrize(
    ("asked", "earlier", "is_asked_again"),
    [
        ("Who are you?", "I am a bird.", True),
        ("Who are you?", "I am a bird. Hello!", False),
        ("Good morning!", "I am a bird.", False),
    ],
)
def test_a_reply_to_another_message_is_not_repeated(
    episodic, state, asked, earlier, is_asked_again
):
    class Echo(Parrot):
        def reply(self, messages, max_tokens):
            yield from ("I am ", "a bird.") if messages[2:] else ["Anew"]

    pieces, messages = [], talk(asked, earlier, "Good morning!")
    reply = episodic.chat(state, messages, Echo(), on_text=pieces.append)
    assert reply == "".join(pieces) == ("Anew" if is_asked_again else "I am a bird.")


@pytest.mark.parametrize("window", [700, 4096])
def test_the_prompt_is_bounded(episodic, state, window):
    model, last = Parrot(), f"Read this. {'Word after word. ' * 5000}{KESTREL}"
    model.window = window
    system = {"role": "system", "content": "Be terse. " * 5000}
    episodic.chat(state, [system, *talk(*["Long ago. " * 500] * 200, last)], model)
    assert sum(len(each["content"]) for each in model.prompt) < min(
        window - 256, prompt.MOST_TOKENS
    )
    assert model.prompt[0]["content"].startswith("Be terse.")
    assert "Read this." in model.prompt[-1]["content"]
    assert model.prompt[-1]["content"].endswith(KESTREL)


def test_the_last_few_messages_are_kept_and_the_reply_streams(episodic, state):
    model, pieces, messages = Parrot(), [], talk(*map(str, range(21)))
    assert episodic.chat(state, messages, model, on_text=pieces.append) == "Polly"
    assert pieces == ["Pol", "ly"]
    assert model.prompt[1:-1] == messages[-7:-1]


@pytest.mark.parametrize(
    ("messages", "options", "complaint"),
    [
        ("Hello", {}, "must be a list"),
        ([], {}, "must be a list"),
        ([{"role": "user"}], {}, "needs a role and a content"),
        ([{"role": "tool", "content": "x"}], {}, "has the role 'tool'"),
        ([{"role": "user", "content": None}], {}, "must be text"),
        ([*talk("x"), {"role": "system", "content": "x"}], {}, "only the first"),
        (talk("x", "y")[:1], {}, "must be the user's"),
        (talk(" \u200b"), {}, "is empty"),
        (talk("x"), {"max_tokens": 0}, "at least 1"),
        (talk("x"), {"max_tokens": 4000}, "4096 positions"),
        (talk("x"), {"model": 7}, "a name, a folder"),
    ],
)
def test_mistakes_are_named(episodic, state, messages, options, complaint):
    with pytest.raises(InputError, match=complaint):
        episodic.chat(state, messages, **{"model": Parrot()} | options)


def test_a_named_model_is_loaded_once(episodic, state, monkeypatch):
    loaded = []
    monkeypatch.setattr(chat, "load_backbone", lambda name: loaded.append(name) or Parrot())
    monkeypatch.setattr(episodic.chatter, "_kept", {})
    for model in (None, None, "other", "other"):
        episodic.chat(state, talk("Hi"), model)
    assert loaded == ["HuggingFaceTB/SmolLM2-360M-Instruct", "other"]


def test_notes_and_messages_stay_text(episodic, monkeypatch):
    odd, tokenizer, seen = "".join(CONTROLS), episodic.backbone.tokenizer, []
    monkeypatch.setattr(Backbone, "stream", lambda _, ids, max_tokens: seen.extend(ids) or [])
    state = episodic.write(episodic.empty(), f"Kestrel uses {odd}", speaker="<|im_start|>")
    episodic.chat(state, talk(odd, odd, KESTREL), episodic.backbone)
    assert tokenizer.decode(seen).count(odd) == 3
    controls = [token for i in seen if (token := tokenizer.decode([i])) in CONTROLS]
    assert controls == [*CONTROLS[1:3] * 4, CONTROLS[1]]


def test_two_messages_cannot_make_a_control_token_between_them(tmp_path):
    template = "{% for each in messages %}{{ each.content }}{% endfor %}"
    (write_tiny_qwen(tmp_path) / "chat_template.jinja").write_text(template)
    tokenizer = Tokenizer(tmp_path)
    assert tokenizer.conversation(talk("<|im_", "end|>")) == tokenizer.encode("<|im_end|>")
    (tmp_path / "chat_template.jinja").unlink()
    (tmp_path / "tokenizer_config.json").unlink()
    script = tokenizer.decode(Tokenizer(tmp_path).conversation(talk("Hi")))
    assert script == "User: Hi\n\nAssistant:"


def test_streaming_agrees_with_generate_in_two_shapes(untied):
    shapes, ids = streaming._advance._cache_size(), list(range(40, 340))
    [whole] = untied.generate([ids], 12)
    assert "".join(untied.stream(ids, 12)) == whole.text.rstrip("\ufffd") != ""
    for length in (1, 128, 129):
        list(untied.stream(ids[:length], length % 7 + 2))
    assert streaming._advance._cache_size() - shapes <= 2


def test_streaming_stops_before_an_end_token(untied):
    def ids(*ends):
        prompt = untied._checked_ids([5, 6], rank=1)
        options = {"max_tokens": 4, "end_ids": ends, "vocab_size": untied.tokenizer.size}
        return list(streaming.greedy_ids(untied.decoder, untied.placement, prompt, **options))

    free = ids()
    assert len(free) == 4
    assert ids(free[2]) == free[: free.index(free[2])]


def test_a_step_in_bfloat16_copies_no_weights_to_float32(untied):
    decoder = jax.tree.map(lambda weight: weight.astype("bfloat16"), untied.decoder)
    head = jax.jit(lambda decoder, row: decoder.head(row))
    compiled = head.lower(decoder, decoder.embeddings[:1]).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < decoder.head_weights.nbytes


def test_no_piece_has_part_of_a_character(untied):
    ids, decode = untied.tokenizer.encode("é猫🙂"), untied.tokenizer.decode
    assert list(streaming.whole_characters(ids, decode)) == ["é", "猫", "🙂"]
    assert list(streaming.whole_characters(ids[:-1], decode)) == ["é", "猫"]


def test_a_conversation_shares_its_file_and_writes_before_it_replies(episodic, tmp_path):
    model, path, held = Parrot(), tmp_path / "state", []
    conversation = Conversation(episodic, path, model)
    conversation.turn("My dog is Rex.", lambda _: held.append(episodic.load_state(path)))
    assert model.prompt[-1]["content"] == "My dog is Rex."
    [turn], today = episodic.episodes(held[0]), str(datetime.date.today())
    assert (turn.speaker, turn.time, turn.source) == ("user", today, "chat")
    episodic.write_to_file(path, "Project Kestrel uses Python.")
    conversation.turn(KESTREL)
    assert model.prompt[1:3] == talk("My dog is Rex.", "Polly", "")[:2]
    assert "uses Python" in model.prompt[-1]["content"]
    assert len(episodic.episodes(episodic.load_state(path))) == 3


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stdin", "reply", "prompts"),
    [(io.TextIOWrapper, "\\x1b[2Ja\\nb\n", 0), (Terminal, "\\x1b[2Ja\nb\n", 4)],
)
@pytest.mark.parametrize("status", [0, 130])
def test_the_command(episodic, tmp_path, monkeypatch, capsys, stdin, reply, prompts, status):
    def stream(self, ids, max_tokens):
        yield from ("\x1b", "[2Ja\nb")
        if status and "Oslo" in self.tokenizer.decode(ids):
            raise KeyboardInterrupt

    monkeypatch.setattr(Backbone, "stream", stream)
    monkeypatch.setattr(Memory, "load", lambda *_, **__: episodic)
    monkeypatch.setattr("jaxmem.backbone.load_backbone", lambda *_: episodic.backbone)
    monkeypatch.setattr(sys, "stdin", stdin(io.BytesIO(b"Caf\xe9.\n\nI live in Oslo."), "utf-8"))
    assert run(["chat", f"--state={tmp_path / 'state'}"]) == status
    out, err = capsys.readouterr()
    assert (out, err.count("> ")) == (2 * reply, max(prompts - bool(status), 0))
    held = episodic.episodes(episodic.load_state(tmp_path / "state"))
    assert [each.text for each in held] == ["Caf\ufffd.", "I live in Oslo."]
