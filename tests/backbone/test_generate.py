import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxmem import InputError
from jaxmem.backbone import Completion, load_backbone
from jaxmem.backbone.generate import greedy_loop
from jaxmem.cli.main import run
from tests.tiny import write_tiny_qwen

TOKENS = np.random.default_rng(0).integers(400, size=1000).tolist()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Untied, since a random tied model mostly repeats its last token whatever came before."""
    folder = tmp_path_factory.mktemp("untied")
    return load_backbone(write_tiny_qwen(folder, seed=1, tie_word_embeddings=False))


def uncached(model, prompt, count):
    ids = list(prompt)
    for _ in range(count):
        padded = np.pad(ids, (0, 768 - len(ids)))
        logits = np.asarray(model.logits(padded[None]))[0, len(ids) - 1]
        ids.append(int(logits[: model.tokenizer.size].argmax()))
    return ids[len(prompt) :]


def expected(model, prompt, count=5):
    return Completion(model.tokenizer.decode(uncached(model, prompt, count)), count, True)


def count_up(first, **options):
    """Runs a model that always gives the next id, and counts its steps."""
    steps = []

    def step(carry, token):
        jax.debug.callback(lambda: steps.append(1))
        return carry, jax.nn.one_hot(token + 1, 10)

    result, _ = greedy_loop(step, (), jax.nn.one_hot(jnp.array(first), 10), max_tokens=4, **options)
    jax.effects_barrier()
    return *(x.tolist() for x in result), len(steps)


def test_rows_end_separately_and_no_last_step_is_wasted():
    tokens, lengths, ended, steps = count_up([1, 5, 7], end_ids=(9, 7))
    assert tokens == [[1, 2, 3, 4], [5, 6, 0, 0], [0, 0, 0, 0]]
    assert (lengths, ended, steps) == ([4, 2, 0], [False, True, True], 3)


def test_the_loop_stops_when_every_active_row_has_ended():
    _, lengths, _, steps = count_up([1, 6], end_ids=(7,), active=jnp.array([False, True]))
    assert (lengths, steps) == ([0, 1], 1)


def test_the_allowance_holds_and_rows_without_a_token_are_never_picked():
    tokens, lengths, ended, steps = count_up([4], end_ids=(), vocab_size=6, allowance=3)
    assert (tokens, lengths, ended, steps) == ([[4, 5, 0, 0]], [3], [False], 2)


def test_cached_batches_equal_uncached_decoding(model):
    prompts = [TOKENS[:150], TOKENS[200:201], TOKENS[300:317]]
    assert model.generate(prompts, 5, batch_size=2) == [expected(model, p) for p in prompts]


def test_an_answer_may_fill_the_cache(model):
    assert model.generate([TOKENS[:16]], 48) == [expected(model, TOKENS[:16], 48)]


def test_a_prefix_can_be_extended_twice_and_still_be_used(model):
    base = model.prefill(TOKENS[:270], model.prefill([]))
    cases = [
        (model.prefill(TOKENS[270:700], base), TOKENS[:700]),
        (model.prefill(TOKENS[900:903], base), TOKENS[:270] + TOKENS[900:903]),
        (base, TOKENS[:270]),
    ]
    prompts = [TOKENS[800:803], TOKENS[810:819]]
    for prefix, context in cases:
        assert prefix.length == len(context)
        wanted = [expected(model, context + prompt) for prompt in prompts]
        assert model.generate(prompts, 5, prefix=prefix) == wanted


def test_prompts_with_a_long_common_start(model):
    prompts = [TOKENS[:300], TOKENS[:295] + TOKENS[800:809]]
    assert model.generate(prompts, 5) == [expected(model, prompt) for prompt in prompts]


def test_every_end_token_and_stop_token_ends_an_answer(model):
    prompt = TOKENS[:16]
    tokens = uncached(model, prompt, 3)
    wanted = [Completion(model.tokenizer.decode(tokens[:2]), 2, truncated=False)]
    assert model.generate([prompt], 9, stop_ids=tokens[2:]) == wanted
    assert dataclasses.replace(model, end_ids=(511, tokens[2])).generate([prompt], 9) == wanted


def test_nearby_lengths_and_allowances_compile_nothing_new(model, caplog):
    model.generate([TOKENS[:9]], 3)
    with jax.log_compiles():
        assert model.generate([TOKENS[:14]], 20)[0].tokens == 20
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
        assert "Compiling" in caplog.text


def test_bad_requests_are_named(model):
    assert model.generate([], 5) == []
    with pytest.raises(InputError, match="at least one token"):
        model.generate([[]], 5)
    with pytest.raises(InputError, match="max_tokens must be at least 1, not -1"):
        model.generate([[1]], -1)
    prefix = model.prefill(TOKENS[:270])
    with pytest.raises(InputError, match="271 tokens and 3826 new ones exceed the 4096 positions"):
        model.generate([[1]], 3826, prefix=prefix)
    with pytest.raises(InputError, match="4270 tokens exceed"):
        model.prefill(TOKENS * 4, prefix)


@pytest.mark.parametrize("flag", ["--chat", "--nochat"])
def test_the_command_prints_the_completion(model, flag, capsys):
    assert run(["generate", f"--model={model.name}", "--max_tokens=5", flag, "Who was he?"]) == 0
    encode = model.tokenizer.chat if flag == "--chat" else model.tokenizer.encode
    assert capsys.readouterr().out == expected(model, encode("Who was he?")).text + "\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["hello"], "needs a model and a prompt"),
        (["--model=x"], "needs a model and a prompt"),
        (["--model=./absent", "hello"], "neither a folder nor"),
        (["--model=x", "--max_tokens=-1", "hello"], "max_tokens"),
        (["--model=x", "--nochat", "--system=Hi", "hello"], "no effect"),
    ],
)
def test_the_command_names_mistakes(arguments, message, capsys):
    assert run(["generate", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_a_long_generation_gives_each_row_what_it_gets_alone(backbone):
    prompts = [[5, 6, 7], [9], list(range(20, 120))]
    [[stop]] = [backbone.tokenizer.encode(x.text)[:1] for x in backbone.generate(prompts[:1], 1)]
    together = backbone.generate(prompts, 260, stop_ids=[stop])
    assert together == [backbone.generate([x], 260, stop_ids=[stop])[0] for x in prompts]
    assert len({completion.tokens for completion in together}) > 1
