import collections
import threading

import jax
import numpy as np
import pytest

from jaxmem import load_backbone
from jaxmem.train.associative.examples.mixture import Mixture
from jaxmem.train.inputs.feeding import batches
from jaxmem.train.inputs.sources import Sources
from tests.tiny_training import tiny_config

STORY = "1 Quill went to the {0}.\n2 Where is Quill? \t{0}\t1\n"


@pytest.fixture(scope="module")
def mixture(tiny_model, tmp_path_factory):
    """Draws examples from three parts synthetic to one part bAbI."""
    file = tmp_path_factory.mktemp("babi") / "qa1_train.txt"
    file.write_text("".join(STORY.format(f"room{n}") for n in range(10)))
    config = tiny_config(
        tiny_model,
        *("data.sources.0.weight=3", "data.sources.1.name=babi", f"data.sources.1.path={file}"),
        *("train.streams=12", "train.batch=12"),
    )
    backbone, sources = load_backbone(tiny_model), Sources.open(config)

    def texts(workers=0):
        [batch] = Mixture.of("train", config, backbone, sources).batches(range(1), workers)
        rows = zip(*batch.chunks, strict=True)
        return [backbone.tokenizer.decode(ids[segments > 0]) for ids, segments in rows]

    return texts


def test_sources_come_in_proportion_and_the_same_every_time(mixture):
    texts = mixture()
    assert sum("Quill went" in text for text in texts) == 3
    assert len(set(texts)) == 12
    assert mixture() == texts


@pytest.mark.slow
def test_worker_processes_build_the_same_streams(mixture):
    assert mixture(workers=2) == mixture()


def test_inputs_are_made_while_their_user_is_busy_and_no_further_ahead_than_asked():
    made, third = [], threading.Event()

    def make(number):
        made.append(number)
        if number == 2:
            third.set()
        return 10 // (4 - number)

    results = batches(make, 1, range(9), ahead=2)
    assert next(results) == 2
    assert third.wait(60) and made == [0, 1, 2]
    assert [next(results).item() for _ in range(3)] == [3, 5, 10]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_hosts_divide_each_batch_and_make_only_their_own_examples(monkeypatch):
    monkeypatch.setattr(jax, "process_count", lambda: 3)
    monkeypatch.setattr(jax, "process_index", lambda: 1)
    made = []
    blocks = batches(lambda n: made.append(n) or n, 6, range(5, 7))
    assert [block.tolist() for block in blocks] == [[32, 33], [38, 39]]
    assert made == [32, 33, 38, 39]


@pytest.fixture
def numbers(tiny_model, monkeypatch):
    """The number of the stream in each row of some steps, and of each that was built for them."""
    backbone, built = load_backbone(tiny_model), []
    monkeypatch.setattr(
        Mixture, "_example", lambda _, x, workers: built.append(x.number) or x.number
    )

    def numbers(steps, *settings):
        built.clear()
        config = tiny_config(tiny_model, *settings)
        mixture = Mixture.of("train", config, backbone, Sources.open(config))
        return np.array(list(mixture.batches(steps))), list(built)

    return numbers


def test_batches_go_through_whole_epochs_and_resume_anywhere(numbers):
    def order(steps, seed=0):
        return (
            numbers(steps, "train.streams=7", "train.batch=2", f"seed={seed}")[0].ravel().tolist()
        )

    whole = order(range(7))
    assert sorted(whole[:7]) == sorted(whole[7:]) == list(range(7))
    assert whole[:7] != whole[7:]
    assert order(range(3, 7)) == whole[6:]
    assert order(range(7), seed=1) != whole


def test_a_reused_stream_is_built_once_for_different_steps_on_one_host(numbers):
    settings = "train.streams=999", "train.batch=8", "data.reuse=4"
    steps, built = numbers(range(40), *settings)
    assert len(built) == len(set(built)) == 40 * 8 // 4 + 3 * 8
    assert all(len(set(batch)) == 8 for batch in steps)
    assert not set(steps[:, :4].flat) & set(steps[:, 4:].flat)
    uses = collections.Counter(steps.flat)
    assert {uses[number] for number in steps[12:28].flat} == {4}
    np.testing.assert_array_equal(numbers(range(17, 40), *settings)[0], steps[17:])
