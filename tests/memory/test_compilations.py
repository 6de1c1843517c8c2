"""How often writing and asking compile, counted from JAX's own log."""

import jax
import pytest

from jaxmem import Memory


@pytest.fixture
def compilations(caplog):
    jax.clear_caches()
    with jax.log_compiles():
        yield lambda: sum(record.msg.startswith("Compiling") for record in caplog.records)


@pytest.mark.slow  # It also empties the caches that other tests share.
def test_input_of_any_length_compiles_a_fixed_few_programs(tiny_memory, compilations):
    memory = Memory.load(tiny_memory)
    empty, at_start = memory.empty(), compilations()
    texts = [" ".join("a" * words) for words in range(1, memory.chunk_tokens)]
    texts = [*filter(memory.fits, texts)]
    short, long = texts[0], texts[-1]
    for text in (short, texts[len(texts) // 3], long):
        for count in (1, 2, 3, 5, 8, 16, 17, 64):
            memory.write_chunks(empty, [text] + [short] * (count - 1))
            memory.write_chunks(empty, [text] * count)
    warm = compilations()
    assert 6 < warm - at_start <= 6 + 12  # The encoder's shapes, and the scan's.

    for count in (7, 33, 100, 1001):
        state = memory.write_chunks(empty, (texts[n * 7 % len(texts)] for n in range(count)))
    assert compilations() == warm

    memory.ask(empty, "Who?")
    warm = compilations()
    memory.ask(state, "Who is it now?")
    assert compilations() == warm
