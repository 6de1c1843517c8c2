"""The plumbing of the benchmark on states that overflow."""

import pytest

from benchmarks.quality import overflow
from jaxmem import Memory
from jaxmem.evaluate.runs import load_run
from tests.tiny_training import write_squad


def test_squad_is_asked_only_about_a_stream_s_first_chunks(tmp_path, monkeypatch):
    write_squad(tmp_path / "squad", sentences=130)
    monkeypatch.setenv("JAXMEM_DATA", str(tmp_path))
    [stream] = overflow.squad("test", 1)
    assert [len(chunk.facts) for chunk in stream.chunks] == [1] * 64 + [0] * 192


@pytest.mark.slow
def test_the_state_has_a_slot_for_one_token_in_four(tiny_memory, tmp_path, monkeypatch):
    monkeypatch.setattr(overflow, "ASKED_CHUNKS", 4)
    monkeypatch.setattr(overflow, "AGES", (32,))
    memory = Memory.load(tiny_memory, rule="slots", state_bytes=2**20)
    [stream] = streams = overflow.generated("validation", 1)
    assert [*overflow.measure(memory, streams, tmp_path)] == [
        "Initial accuracy",
        "Retention at age 32",
    ]
    size = load_run(tmp_path).results["state_bytes"]
    slots = Memory.load(tiny_memory, rule="slots", state_bytes=size).rule.size
    tokens = sum(memory.backbone.count_tokens(chunk.text) for chunk in stream.chunks)
    assert slots == round(tokens / 4)
