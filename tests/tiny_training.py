"""A training config that suits the tiny random backbone. .ci/wheel imports this without pytest."""

import contextlib
import json
import signal
from unittest import mock

from jaxmem.train import load_config
from jaxmem.train.inputs.sources import GENERATED

SHAPE = [
    *("memory.taps=1,2", "memory.chunk_tokens=128", "memory.key_dim=32", "memory.value_dim=32"),
    *("memory.context_dim=32", "memory.state_bytes=16384"),
]


def tiny_config(model, *overrides):
    return load_config("smoke", [f"memory.backbone={model}", *SHAPE, *overrides])


def tiny_flags(model):
    return ["--config=smoke", *(f"--config.{x}" for x in [f"memory.backbone={model}", *SHAPE])]


EPISODIC_SHAPE = [
    *("memory.taps=2,3", "memory.plain_layers=2", "memory.rank=4", "memory.width=24"),
    *("memory.depth=1", "memory.key_dim=8", "memory.state_bytes=65536", "dtype=float32"),
    "memory.encoder=",
]


def episodic_config(model, *overrides):
    """With generated text alone."""
    config = load_config("episodic", [f"memory.backbone={model}", *EPISODIC_SHAPE, *overrides])
    sources = tuple(each for each in config.data.sources if each.name in GENERATED)
    return config.replace(data={"sources": sources, "prose": ()})


@contextlib.contextmanager
def stopped_after(steps, number=None):
    """Stops a run dead at its next step after so many, or sends it a signal there."""
    from jaxmem.train import loop

    allowed, take_step = iter(range(steps)), loop.train_step

    def stopping(*arguments):
        if next(allowed, None) is None:
            if number is None:
                raise KeyboardInterrupt
            signal.raise_signal(number)
        return take_step(*arguments)

    with mock.patch.object(loop, "train_step", stopping):
        yield


def write_squad(folder, sentences=8):
    """A folder in SQuAD's layout. Each sentence has a question, and names its article."""

    def paragraph(name):
        text = f"Mill {name} opened in 1850."
        answers = [{"text": "1850", "answer_start": text.rindex("1850")}]
        return {"context": text, "qas": [{"id": name, "question": f"{name}?", "answers": answers}]}

    folder.mkdir(exist_ok=True)
    for part, count in (("train", 20), ("dev", 2)):
        titles = [f"{part[0]}{number}" for number in range(count)]
        articles = [
            {"title": title, "paragraphs": [paragraph(f"{title}x{n}") for n in range(sentences)]}
            for title in titles
        ]
        (folder / f"{part}-v1.1.json").write_text(json.dumps({"data": articles}))
    return folder
