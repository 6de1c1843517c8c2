import itertools
import threading

import jax
import numpy as np
import pytest

from jaxmem import load_backbone
from jaxmem.train.associative.examples.mixture import Host, batches, training_examples
from jaxmem.train.inputs.feeding import ahead
from jaxmem.train.inputs.sources import Sources
from tests.tiny_training import tiny_config

pytest.importorskip("grain")

STORY = "1 Quill went to the {0}.\n2 Where is Quill? \t{0}\t1\n"


@pytest.fixture(scope="module")
def mixture(tiny_model, tmp_path_factory):
    """Draws examples from three parts synthetic to one part bAbI."""
    file = tmp_path_factory.mktemp("babi") / "qa1_train.txt"
    file.write_text("".join(STORY.format(f"room{n}") for n in range(10)))
    config = tiny_config(
        tiny_model,
        *("data.sources.0.weight=3", "data.sources.1.name=babi", f"data.sources.1.path={file}"),
        "train.streams=12",
    )
    backbone, sources = load_backbone(tiny_model), Sources.open(config)

    def texts(workers=0):
        examples = training_examples(config, config.train, 0, backbone, sources, workers)
        rows = (example.chunks for example in map(examples.__getitem__, range(len(examples))))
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

    results = ahead(make, itertools.count(), depth=2)
    assert next(results) == 2
    assert third.wait(60) and made == [0, 1, 2]
    assert list(itertools.islice(results, 3)) == [3, 5, 10]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_hosts_divide_each_batch_and_load_only_their_own_streams():
    loaded = []

    def load(number):
        loaded.append(number)
        return np.array(number)

    shares = [next(batches(range(7), load, 6, 0, 5, Host(number, 3))) for number in range(3)]
    whole = next(batches(range(7), np.array, 6, 0, 5))
    assert np.concatenate(shares).tolist() == loaded == whole.tolist()


@pytest.mark.parametrize("size", [1, 2])
def test_batches_go_through_whole_epochs_and_resume_anywhere(size):
    streams = [{"number": np.array(n)} for n in range(7)]

    def numbers(start, count, seed=0):
        taken = itertools.islice(batches(streams, dict, size, seed, start), count)
        return np.concatenate(jax.tree.leaves(list(taken))).tolist()

    order = numbers(0, 14 // size)
    assert sorted(order[:7]) == sorted(order[7:]) == list(range(7))
    assert order[:7] != order[7:]
    assert numbers(6 // size, 8 // size) == order[6:]
    assert numbers(0, 14 // size, seed=1) != order
