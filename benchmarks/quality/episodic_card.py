"""The episodic memory's card, but for natural text: generated facts, bAbI, capacity and speed.

usage: python -m benchmarks.quality.episodic_card --out=DIR [--memory=MEMORY]

Finished measures are kept in DIR/card.json, so a stopped run goes on. Data come from JAXMEM_DATA.
"""

import dataclasses
import functools
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
from absl import app, flags

from jaxmem.data import StreamSpec, generate_stream, open_dataset, read_prose
from jaxmem.data.datasets.books import books_of_split
from jaxmem.evaluate import MemoryReader, run_qa, run_strata
from jaxmem.evaluate.runs import load_run
from jaxmem.files import read_json, write_json
from jaxmem.memory import Memory

MEMORY = flags.DEFINE_string("memory", "episodic", "A name or a folder.")
OUT = flags.DEFINE_string("out", None, "The folder for the runs.", required=True)
SPLIT = flags.DEFINE_enum("split", "test", ["test", "validation"], "Tune on validation only.")
DTYPE = flags.DEFINE_enum("dtype", "float32", ["float32", "bfloat16"], "Of the backbone.")
FACTS = flags.DEFINE_integer("facts", 200, "Questions in a measure.", lower_bound=5)
MEASURES = flags.DEFINE_list("measures", "facts,eviction,babi,capacity,speed", "Which to run.")

Figures = dict[str, dict[str, Any]]


def strata(memory: Memory, out: Path, age: int, **settings: Any) -> list[dict[str, Any]]:
    """The scores at age 0 and at `age`."""
    spec = StreamSpec(SPLIT.value, FACTS.value, tail=age, **{"kinds": ("once",), **settings})
    stream, source = generate_stream(spec, 0, prose()), {"spec": dataclasses.asdict(spec)}
    return run_strata(MemoryReader(memory), [stream], out, ages=[age], source=source)["ages"]


def share(scores: dict[str, Any], name: str = "accuracy") -> dict[str, Any]:
    count = scores[{"retention": "n_learnt", "stale_rate": "n_updated"}.get(name, "n")]
    return {"Score": [scores[name], *(scores[f"{name}_interval"] or ())], "n": count}


def facts(memory: Memory, out: Path) -> Figures:
    at_once, late = strata(memory, out / "once", 1000)
    _, updated = strata(memory, out / "updated", 64, kinds=("updated",))
    [two_hop] = strata(memory, out / "two_hop", 0, kinds=("multi_hop",))
    return {
        "Initial accuracy": share(at_once),
        "Retention at age 1000": share(late, "retention"),
        "Changed facts at age 64: the new value": share(updated),
        "... the old value": share(updated, "stale_rate"),
        "Two-hop facts": share(two_hop),
    }


def eviction(memory: Memory, out: Path) -> Figures:
    def retention(forgets: str) -> dict[str, Any]:
        config = dataclasses.replace(memory.config, state_bytes=2**16, forgets=forgets)
        small = Memory(config, memory.backbone, memory.network)
        return share(strata(small, out / forgets, 256, prose_words=50)[1], "retention")

    return {
        "64 KiB, amid prose: retention at age 256": retention("least_worth"),
        "... evicting the oldest": retention("oldest"),
    }


def babi(memory: Memory, out: Path) -> Figures:
    dataset = open_dataset("babi", split=SPLIT.value, lengths=["32k"]).sample(FACTS.value)
    results = run_qa(MemoryReader(memory), dataset, out / "babi")
    items = list(load_run(out / "babi").items())
    figures = {"bAbI in books, 32k": {"Score": [results["score"]], "n": results["n"]}}
    for task in sorted({item["category"] for item in items}):
        own = [item["scores"][results["metric"]] for item in items if item["category"] == task]
        figures[f"... {task.split()[0]}"] = {"Score": [statistics.fmean(own)], "n": len(own)}
    return figures


def capacity(memory: Memory, out: Path) -> Figures:
    held = memory.kind.contents(full_state(memory)).slots
    return {"Tokens of Wikipedia in a full state": {"Score": int(held.length.sum(dtype=int))}}


def speed(memory: Memory, out: Path) -> Figures:
    """Medians, in milliseconds. The first call of each kind compiles, and is not counted."""
    article = open_dataset("squad", split=SPLIT.value)[0]
    text = "\n\n".join(chunk.text for chunk in article.chunks)
    asked = [fact.question for chunk in article.chunks for fact in chunk.facts][::5][:20]
    rival, full = Memory.load("smollm2-135m", backbone=memory.backbone), full_state(memory)
    calls = {
        "Writing an article": [lambda: memory.write(full, text)] * 3,
        "... with smollm2-135m": [lambda: rival.write(rival.empty(), text)] * 3,
        "Writing a sentence": [lambda: memory.write(full, asked[0])] * 20,
        "Recall": [functools.partial(memory.recall, full, each) for each in asked],
        "Asking": [functools.partial(memory.ask, full, each) for each in asked],
    }
    figures: Figures = {name: {"ms": median_ms(each)} for name, each in calls.items()}
    figures["Writing an article"]["tokens"] = memory.backbone.tokenizer.count(text)
    return figures


def median_ms(calls: Sequence[Callable[[], Any]]) -> float:
    def timed(call: Callable[[], Any]) -> float:
        start = time.perf_counter()
        jax.block_until_ready(call())
        return 1000 * (time.perf_counter() - start)

    return statistics.median([timed(call) for call in (*calls, *calls)][len(calls) :])


@functools.cache
def full_state(memory: Memory) -> Any:
    state = memory.empty()
    for article in open_dataset("squad", split="train"):
        state = memory.write_chunks(state, [chunk.text for chunk in article.chunks])
        if memory.occupancy(state) > 0.999:
            break
    return state


@functools.cache
def prose() -> list[str]:
    return [line for book in books_of_split(None, SPLIT.value) for line in read_prose(book)]


def main(_: Sequence[str]) -> None:
    known = {each.__name__: each for each in (facts, eviction, babi, capacity, speed)}
    if unknown := set(MEASURES.value) - known.keys():
        raise app.UsageError(f"there is no measure {min(unknown)}; choose among {list(known)}")
    memory, path = Memory.load(MEMORY.value, dtype=DTYPE.value), Path(OUT.value, "card.json")
    settings = {"memory": memory.describe()["fingerprint"], "facts": FACTS.value}
    settings |= {"format_version": 1, "split": SPLIT.value, "dtype": DTYPE.value}
    card = read_json(path) if path.exists() else {**settings, "measures": {}}
    if any(card[key] != value for key, value in settings.items()):
        raise app.UsageError(f"{path} holds a run with other settings")
    for name in MEASURES.value:
        if name not in card["measures"]:
            card["measures"][name] = known[name](memory, path.parent)
            write_json(path, card)
        for title, figures in card["measures"][name].items():
            print(title, figures)


if __name__ == "__main__":
    app.run(main)
