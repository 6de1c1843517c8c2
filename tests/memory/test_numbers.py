"""The codes that tell numbers, and places in them, apart."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxmem import Memory, load_backbone
from jaxmem.memory.associative.config import MARKS, AssociativeConfig
from jaxmem.memory.associative.network import initial_network
from jaxmem.memory.associative.numbers import NUMERALS, number_ends, with_numbers

SIZE = 512


def row(text, segments=None):
    numerals = jnp.array([NUMERALS.find(character) + 1 for character in text])
    return numerals, jnp.array(segments or [1] * len(text))


def codes(text, segments=None):
    """What is added for each character, as if all of them had a code of zero, at unit length."""
    added = np.array(with_numbers(jnp.zeros((len(text), SIZE)), *row(text, segments)))
    return added / np.linalg.norm(added, axis=1, keepdims=True).clip(1e-9)


@pytest.mark.parametrize("number", ["1000", "1000000000", "10.0.0.1", "2024-01-01", "1,000,000"])
def test_every_place_in_a_number_differs_from_the_others(number):
    cosines = codes(number) @ codes(number).T
    assert_allclose(np.diag(cosines), 1, atol=1e-5)
    assert np.triu(cosines, 1).max() < 0.4


def test_a_number_has_the_same_codes_wherever_it_stands():
    alone = codes("10.0.0.1")
    assert_array_equal(codes("Answer:10.0.0.1")[-8:], alone)
    assert_array_equal(codes("7 at 10.0.0.1")[-8:], alone)
    assert_array_equal(codes("7710.0.0.1", [1] * 2 + [2] * 8)[-8:], alone)
    # Within a date, it shares one part of five with itself alone.
    assert codes("01/02/2024")[-1] @ codes("2024")[-1] == pytest.approx(0.2, abs=0.1)
    assert not codes("Answer: -").any()


def test_different_numbers_are_unlike():
    ends = np.array([codes(str(number))[-1] for number in (2977, 5863, 2978, 9277, 977)])
    assert np.abs(np.triu(ends @ ends.T, 1)).max() < 0.25


@pytest.mark.parametrize(
    ("text", "segments", "expected"),
    [
        ("10.0.0.1.", None, "-- - - + "),
        ("2024-01-01", None, "---- -- -+"),
        ("1, 20 a3", None, "+  -+  +"),
        ("1234", [1, 1, 2, 2], "-+-+"),
        ("1.2", [1, 1, 2], "+ +"),
    ],
)
def test_only_a_number_s_last_digit_ends_it(text, segments, expected):
    assert "".join(" +-"[end] for end in number_ends(*row(text, segments)).tolist()) == expected


def test_new_weights_know_their_backbone_s_numerals(tiny_memory):
    memory = Memory.load(tiny_memory)
    ids = jnp.array(memory.backbone.tokenizer.encode("a0.9-"))
    features = memory.network.basis.features(memory.backbone.decoder.embed(ids), None, None)
    assert features.numerals.tolist() == [0, 1, 11, 10, 15]


def test_slots_do_not_take_a_like_sentence_for_the_same_fact_unless_told_to():
    assert AssociativeConfig(rule="slots", keys="sum").make_rule().match == 1
    config = AssociativeConfig(rule="slots", keys="sum", rule_options={"match": 0.95})
    assert config.make_rule().match == 0.95


@pytest.mark.real
def test_the_values_of_a_real_backbone_s_digits_are_far_apart():
    config = AssociativeConfig(value_dim=96, context_dim=8, width=8, depth=1)
    taps = np.random.default_rng(0).standard_normal((64, 2, 576), np.float32)
    basis = initial_network(config, load_backbone(config.backbone, "bfloat16"), taps, 0).basis
    values = np.array(basis.numerals[:10, : config.value_dim - MARKS])
    cosines = np.corrcoef(values)[np.triu_indices(10, 1)]
    assert cosines.mean() < 0.3  # In the plain principal components, 0.8.
