import concurrent.futures
import dataclasses
import io
import json
import os
import shutil
import stat
import sys
import unicodedata
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

from jaxmem import InputError, Memory
from jaxmem.backbone import Completion
from jaxmem.cli.main import run
from jaxmem.evaluate.runs import open_run
from jaxmem.memory import storage, weights
from jaxmem.memory.associative import writing
from jaxmem.memory.associative.layout import Packer
from jaxmem.ops.gated import default_implementation
from jaxmem.ops.platforms import accelerator_forms
from jaxmem.train import train
from tests.tiny import write_tiny_qwen
from tests.tiny_training import tiny_config

SAMPLES = Path(__file__).parent / "samples"
TEXTS = [f"Ship {n} sails {'far ' * (n % 9)}to port {n * n}." for n in range(70)]


@pytest.fixture(scope="module")
def memory(tiny_memory):
    return Memory.load(tiny_memory)


@pytest.fixture(scope="module")
def slots(tiny_memory):
    return Memory.load(tiny_memory, rule="slots", state_bytes=2**16)


def assert_close(ours, theirs, atol=1e-4):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=atol), ours, theirs)


def test_a_batch_of_chunks_equals_one_at_a_time(memory):
    state = memory.empty()
    for text in TEXTS:
        state = memory.write_chunks(state, [text])
    assert np.abs(state.weights).max() > 0.01
    assert_close(memory.write_chunks(memory.empty(), TEXTS), state)


def test_an_accelerator_writes_the_same_in_one_batch(memory):
    chunks = [[1] * 12] * len(TEXTS)
    with accelerator_forms():
        state, batches = memory.feed(memory.empty(), TEXTS), list(writing.batches(chunks, 128))
    assert len(batches) == 1 < len(list(writing.batches(chunks, 128)))
    assert_close(state, memory.feed(memory.empty(), TEXTS))


def test_writing_and_asking_leave_a_state_as_it_was(slots):
    state = slots.write(slots.empty(), TEXTS[0])
    copy, answer = jax.tree.map(np.array, state), slots.answer([state], ["Where?"])
    later = slots.write(state, TEXTS[1])
    assert_close(state, copy, atol=0)
    assert slots.answer([state], ["Where?"]) == answer
    assert slots.occupancy(later) > slots.occupancy(state) > slots.occupancy(slots.empty()) == 0


def test_batched_answers_equal_single_ones(memory):
    states = [memory.write(memory.empty(), text) for text in TEXTS[:3]]
    questions = ["Who?", "Where does ship 1 sail?", "Which port?"]
    single = [
        memory.answer([state], [text])[0] for state, text in zip(states, questions, strict=True)
    ]
    assert memory.answer(states, questions) == single


@pytest.mark.parametrize(
    ("text", "truncated", "said"),
    [("10", False, "10"), ("100", True, "unknown"), ("", False, "unknown")],
)
def test_only_a_whole_reply_is_an_answer(memory, monkeypatch, text, truncated, said):
    monkeypatch.setattr(type(memory), "answer", lambda *_: [Completion(text, 32, truncated)])
    assert memory.ask(memory.empty(), "How many?") == said


def test_questions_to_one_state_equal_those_to_its_copies(slots):
    state, questions = slots.write(slots.empty(), TEXTS[1]), ["Who?", "Where does ship 1 sail?"]
    copies = [jax.tree.map(np.array, state) for _ in questions]
    assert slots.answer([state] * 2, questions) == slots.answer(copies, questions)


def test_a_long_chunk_is_split_and_not_cut(slots):
    text = " ".join(TEXTS[:12])
    assert not slots.fits(text)
    whole, other_ending = (slots.write_chunks(slots.empty(), [t]) for t in (text, text[:-2] + "x."))
    assert whole.clock > 1
    assert (whole.values != other_ending.values).any()


def test_lines_without_full_stops_are_written_as_sentences(slots):
    lines = slots.write(slots.empty(), "Ada is 3\nBo is 4")
    assert_close(lines, slots.write_chunks(slots.empty(), ["Ada is 3.", "Bo is 4."]), atol=0)


def test_the_state_never_grows(slots):
    state = slots.write(slots.empty(), " ".join(TEXTS))
    assert sum(array.nbytes for array in state) == slots.state_bytes <= 2**16


def test_input_of_any_length_makes_a_few_shapes(memory):
    lengths = np.random.default_rng(0).integers(1, memory.chunk_tokens + 1, 3000).tolist()
    inputs = [lengths[start : start + count] for count in range(1, 200) for start in (0, 7 * count)]
    inputs += [[length] * count for length in (3, 40, 100) for count in (*range(1, 70), 3000)]
    batches = [
        batch
        for each in inputs
        for batch in writing.batches(([1] * length for length in each), memory.chunk_tokens)
    ]
    assert len({batch.ids.shape for batch in batches}) <= 6
    assert len({batch.places.shape for batch in batches}) <= 12


def test_misuse_is_named(memory, slots):
    with pytest.raises(InputError, match="not a state of this memory"):
        memory.ask(slots.empty(), "Who?")
    with pytest.raises(InputError, match="question is empty"):
        memory.ask(memory.empty(), " ")
    with pytest.raises(InputError, match="may have 512 tokens"):
        memory.ask(memory.empty(), "why " * 600)
    with pytest.raises(InputError, match="list of texts"):
        memory.write_chunks(memory.empty(), "one text")
    with pytest.raises(InputError, match="no memory at nowhere"):
        Memory.load("nowhere")


def test_an_export_in_half_precision_is_near_the_original(memory, tmp_path):
    memory.save(tmp_path / "full")
    memory.save(tmp_path / "half", half=True)
    full, half = ((tmp_path / n / "memory.safetensors").stat().st_size for n in ("full", "half"))
    assert half < 0.6 * full
    rounded = Memory.load(tmp_path / "half").network
    for ours, theirs in zip(*map(jax.tree.leaves, (rounded, memory.network)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-6)


def test_another_backbone_is_refused(tiny_memory, tmp_path):
    with pytest.raises(InputError, match="not the model that"):
        Memory.load(tiny_memory, backbone=str(write_tiny_qwen(tmp_path, seed=1)))


def test_a_backbone_with_one_changed_weight_is_refused(memory, tiny_model, tmp_path, monkeypatch):
    model = shutil.copytree(tiny_model, tmp_path / "model")
    config = tiny_config(model, "warmup.steps=0", "train.steps=0")
    train(config, tmp_path / "run")
    tensors = load_file(model / "model.safetensors")
    tensors["model.layers.1.self_attn.v_proj.weight"][-1, -1] += 1
    save_file(tensors, model / "model.safetensors")
    with pytest.raises(InputError, match="not the model that"):
        Memory.load(tmp_path / "run")
    with pytest.raises(InputError, match="the backbone has changed since the run"):
        train(config, tmp_path / "run")
    # A file that has only a sample's digest, as the shipped memory's has.
    revision = storage.load(SAMPLES / "v1" / weights.WEIGHTS_FILE, "memory")[1]["backbone_revision"]
    monkeypatch.setitem(weights._FULL_DIGESTS, revision, memory.backbone.full_digest)
    with pytest.raises(InputError, match="not the model that"):
        Memory.load(SAMPLES / "v1", backbone=str(model))


def test_a_write_that_evicts_says_so(slots, caplog):
    state = slots.feed(slots.write(slots.empty(), TEXTS[0]), TEXTS)
    assert (slots.occupancy(state), caplog.text) == (1, "")
    slots.write_chunks(slots.write(state, TEXTS[0]), TEXTS[:1])
    assert caplog.text.count("evicts") == 2


def test_a_state_is_private_and_keeps_its_mode_and_owner(memory, tmp_path):
    memory.write_to_file(path := tmp_path / "state", TEXTS[0])
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.chmod(0o640)
    if os.getuid() == 0:
        os.chown(path, 1234, 5678)
    before = path.stat()
    memory.write_to_file(path, TEXTS[1])
    assert (path.stat().st_mode, path.stat()[4:6]) == (before.st_mode, before[4:6])
    path.chmod(0o440)
    held = path.read_bytes()
    for write in (
        lambda: memory.write_to_file(path, "Hi."),
        lambda: memory.save_state(memory.empty(), path),
    ):
        with pytest.raises(InputError, match="read-only"):
            write()
    assert path.read_bytes() == held


def test_an_unreadable_state_is_not_called_missing(memory, tmp_path, monkeypatch):
    def denied(*_):
        raise PermissionError(13, "Permission denied")

    memory.save_state(memory.empty(), tmp_path / "state")
    monkeypatch.setattr(Path, "open", denied)  # The tests may run as root, who can read anything.
    with pytest.raises(InputError, match="Permission denied"):
        memory.load_state(tmp_path / "state")


def test_saving_a_state_deletes_what_a_killed_save_left(memory, tmp_path):
    path, left = tmp_path / "state", tmp_path / ".0123abcd.state"
    left.touch()
    memory.save_state(memory.empty(), path)
    assert not left.exists()
    left.touch()
    memory.write_to_file(path, [])
    assert not left.exists()


def test_write_then_ask_from_the_command_line(memory, tiny_memory, tmp_path, capsys, monkeypatch):
    notes, state = tmp_path / "notes.txt", tmp_path / "new" / "notes.state"
    notes.write_bytes("Zoë lives in Köln.\r\n".encode("utf-16"))
    flags = [f"--memory={tiny_memory}", f"--state={state}"]
    assert run(["write", *flags, str(notes)]) == 0
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"Bo is 4.")))
    assert run(["write", *flags]) == 0
    expected = memory.write(memory.write(memory.empty(), "Zoë lives in Köln."), "Bo is 4.")
    assert_close(memory.load_state(state), expected, atol=0)
    assert run(["ask", *flags, "Where does Zoë live?"]) == 0
    assert capsys.readouterr().out == memory.ask(expected, "Where does Zoë live?") + "\n"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-9], "cut short"),
        (lambda data: b"", "cut short"),
        (lambda data: b"my notes, not a state at all", "not a state file"),
        (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "checksum"),
        (lambda data: data.replace(b'version\\": 1', b'version\\": 9'), "format version 9"),
    ],
)
def test_a_bad_state_file_is_refused_and_left_alone(memory, tmp_path, spoil, message):
    path = tmp_path / "state"
    memory.write_to_file(path, TEXTS[:1])
    path.write_bytes(spoilt := spoil(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        memory.write_to_file(path, TEXTS[1:2])
    assert path.read_bytes() == spoilt


def test_another_memory_s_state_is_refused(memory, slots, tmp_path):
    network = jax.tree.map(lambda weights: weights * 1.01, memory.network)
    memory.write_to_file(tmp_path / "state", TEXTS[:1])
    for other in (slots, dataclasses.replace(memory, network=network)):
        with pytest.raises(InputError, match="belongs to another memory"):
            other.load_state(tmp_path / "state")


def test_writers_at_once_lose_nothing(slots, tmp_path):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda text: slots.write_to_file(tmp_path / "state", text), TEXTS[:8]))
    assert slots.load_state(tmp_path / "state").clock == 8


def test_files_of_format_1_open_and_mean_the_same(tiny_model):
    memory = Memory.load(SAMPLES / "v1", backbone=tiny_model)
    state = memory.load_state(SAMPLES / "v1" / "notes.state")
    recorded = json.loads((SAMPLES / "v1" / "notes.json").read_text())
    assert_close(memory.write(memory.empty(), recorded["text"]), state, atol=1)  # One int8 step.
    assert memory.answer([state], [recorded["question"]])[0].text == recorded["answer"]


def test_weights_of_another_shape_are_named(tmp_path):
    with pytest.raises(InputError, match=r"a should be \(\(2,\)"):
        storage.fill({"a": np.zeros(2)}, {"a": np.zeros(3)}, tmp_path)


@given(st.lists(st.lists(st.integers(1, 99), min_size=1, max_size=12), max_size=12))
def test_packed_sequences_come_back_whole_and_apart(sequences):
    packer = Packer(3, 10)
    placed = [(start, ids) for ids in sequences if (start := packer.add(ids)) is not None]
    for start, ids in placed:
        row, column = divmod(start, 10)
        assert packer.ids[row][packer.segments[row] == packer.segments[row, column]].tolist() == ids
    assert (packer.segments > 0).sum() == sum(len(ids) for _, ids in placed)


def test_decomposed_accents_are_written_and_asked_as_composed_ones(slots):
    text, question = "Zoë lives in Köln.", "Where does Zoë live?"
    apart, asked_apart = (unicodedata.normalize("NFD", each) for each in (text, question))
    state = slots.write(slots.empty(), text)
    assert_close(slots.write(slots.empty(), apart), state, atol=0)
    assert_close(slots.write_chunks(slots.empty(), [apart]), state, atol=0)
    assert slots.answer([state], [asked_apart]) == slots.answer([state], [question])


def test_results_record_the_implementation_and_resume_on_another(memory, slots, tmp_path):
    described = memory.describe()
    assert described.pop("implementation") == default_implementation()
    assert slots.describe()["implementation"] is None
    assert "rule_options" not in described  # Which runs begun without any would not match.
    for settings in (described, memory.describe(), described | {"implementation": "other"}):
        with open_run(tmp_path, "strata", {"reader": {"memory": settings}}) as folder:
            stored = folder.finish({})["settings"]["reader"]["memory"]
        assert stored.get("implementation") == settings.get("implementation")
