"""The readers that carry a model's own state."""

import json
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmem import InputError, load_backbone
from jaxmem.cli.main import run
from jaxmem.evaluate import CarriedCache, Prompts, RecurrentReader, Reply
from jaxmem.evaluate.readers.reader import identity

LETTERS = types.SimpleNamespace(
    encode=lambda text: list(text.encode()), decode=lambda ids: bytes(ids).decode()
)


def successors(gain, state, ids, mask):
    """A model that says what last followed the letter it is given."""

    def read(state, token):
        (table, last), (letter, real) = state, token
        after = table.at[last].set(letter), letter
        return jax.tree.map(lambda a, b: jnp.where(real, a, b), after, state), table[letter]

    state, likeliest = jax.vmap(lambda *x: jax.lax.scan(read, x[0], x[1:]))(state, ids, mask)
    return gain * jax.nn.one_hot(likeliest, 128), state


def own(gain=1.0, rows=1, step=successors, **options):
    first = np.zeros((rows, 128), np.int32), np.zeros(rows, np.int32)
    return RecurrentReader(np.float32(gain), step, first, LETTERS, end_ids=[10], **options)


def test_each_probe_gets_its_own_state_and_leaves_it_alone():
    reader = own(prompt="?{question}")
    early = reader.write(reader.empty(), ["abc", "x" * 300, "de"])
    late = reader.write(early, ["af"])
    found = reader.answer([early, late, late] * 9, ["a", "a", "d"] * 9, 4)
    assert found == [Reply("bc", 2), Reply("f", 1), Reply("e", 1)] * 9
    assert reader.answer([early] * 3, ["a"] * 3, 2)[0] == Reply("bc", 2, truncated=True)
    assert reader.state_bytes == 4 * 129


def test_an_answers_log_likelihood_is_the_mean_over_its_tokens():
    reader = own(gain=3.0)
    state = reader.write(reader.empty(), ["a bc"])
    right, wrong = np.array([3, 0]) - np.log(np.exp(3) + 127)
    found = reader.log_likelihoods([state] * 3, ["a", "a", "a "], ["bc", "x", "b"])
    assert found == pytest.approx([right, (right + wrong) / 2, right], abs=1e-5)


def test_other_weights_make_another_run_and_mistakes_are_named():
    assert identity(own()) == identity(own()) != identity(own(gain=2.0))
    with pytest.raises(InputError, match=r"needs one row, but they are \[\(2, 128\)"):
        own(rows=2)
    with pytest.raises(InputError, match="as it is where `mask` is false"):
        own(step=lambda gain, state, ids, mask: successors(gain, state, ids, mask | True))
    with pytest.raises(InputError, match="must keep the state's shapes"):
        own(step=lambda gain, state, ids, mask: (None, (jnp.hstack([state[0], ids]), state[1])))
    with pytest.raises(InputError, match=r"needs \{question\}"):
        own(prompt="Answer:")


@pytest.fixture(scope="module")
def hybrid(tiny_hybrid):
    return load_backbone(tiny_hybrid)


def test_a_window_that_holds_the_whole_chat_is_the_whole_model(hybrid):
    reader, chunks = CarriedCache(hybrid, 128, Prompts(system="The")), ["She is", "He was", "Who"]
    early = reader.write(reader.empty(), chunks[:2])
    late = reader.write(early, chunks[2:])
    replies = reader.answer([early, late], ["Who?", "Where?"], 4)
    for reply, count, question in zip(replies, (2, 3), ("Who?", "Where?"), strict=True):
        text = Prompts().question.format(context="\n".join(chunks[:count]), question=question)
        # The chunk's line break is a token of its own, and not one with the prompt's.
        [both], [one] = map(hybrid.tokenizer.encode, ("\n\n", "\n"))
        chat = hybrid.tokenizer.chat(text, "The")
        ids = [i for token in chat for i in ([one] * 2 if token == both else [token])]
        for _ in range(4):
            logits = np.asarray(hybrid.logits([ids + [0] * (320 - len(ids))]))
            ids.append(logits[0, len(ids) - 1, : hybrid.tokenizer.size].argmax())
        assert reply.text == hybrid.tokenizer.decode(ids[-4:])
    held = sum(x.nbytes for x in jax.tree.leaves(late.layers))
    assert reader.state_bytes == held == hybrid.cache_bytes(128)


def test_what_cannot_carry_a_state_is_refused(hybrid, tiny_model):
    with pytest.raises(InputError, match="has no recurrent layer"):
        CarriedCache(load_backbone(tiny_model))
    with pytest.raises(InputError, match="1 to 4095 tokens, not 0"):
        CarriedCache(hybrid, 0)
    with pytest.raises(InputError, match="must be the same"):
        CarriedCache(hybrid, 8, Prompts(question="Notes: {context} {question}"))


@pytest.mark.slow
def test_strata_reports_the_size_of_the_state(hybrid, tmp_path):
    (data := tmp_path / "facts.csv").write_text(
        "statement,question,answer\nBo hums.,Who?,Bo\nA,,\n"
    )
    given = {"model": hybrid.name, "reader": "cache", "window_tokens": 128, "max_tokens": 4}
    given |= {"data": data, "ages": "0,1", "out": tmp_path / "out"}
    assert run(["strata", *(f"--{name}={value}" for name, value in given.items())]) == 0
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert results["state_bytes"] == hybrid.cache_bytes(128)
    assert [age["n"] for age in results["ages"]] == [1, 1]
