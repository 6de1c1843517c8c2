"""How well `chat` answers from a state, and whether a long conversation slows or grows.

usage: python -m benchmarks.chat --out=DIR [--measures=squad,long] [--memory=MEMORY] [--model=MODEL]

Each measure keeps its replies and its results.json in DIR/MEASURE, so a stopped one goes on.
SQuAD comes from JAXMEM_DATA. `--model=tiny` is the tests' random model, which leaves the memory's
own cost to be seen.
"""

import functools
import itertools
import os
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from absl import app, flags
from tqdm import tqdm

from benchmarks.speed.harness import peak_memory
from jaxmem import Memory, load_backbone
from jaxmem.backbone import Backbone
from jaxmem.backbone.tokenizer import Message
from jaxmem.data import Fact, StreamSpec, generate_stream, open_dataset
from jaxmem.errors import InputError, unknown_name
from jaxmem.evaluate.runs import Json, open_run
from jaxmem.evaluate.statistics import share, share_interval
from jaxmem.files import user_path
from jaxmem.memory.conversation import Conversation
from jaxmem.memory.episodic.chat import DEFAULT_MODEL
from jaxmem.report.tables import Table, byte_size, decimal, percent
from jaxmem.text.words import find, words

MEASURES = ("squad", "long")
REPLY_TOKENS, BATCH = 40, 16
ARMS = {"memory": "All articles in one state", "none": "No memory"}


class Prompts:
    """Stands in for the model in `chat`, so that the model can then answer many prompts at once."""

    def __init__(self, model: Backbone) -> None:
        self.window, self.count_tokens = model.window, model.count_tokens
        self._tokenizer = model.tokenizer
        self.ids: list[list[int]] = []

    def reply(self, messages: Sequence[Message], max_tokens: int) -> Iterator[str]:
        self.ids.append(self._tokenizer.conversation(messages))
        return iter(())


def squad(
    memory: Memory, model: Backbone, out: Path, limit: int, split: str, overwrite: bool = False
) -> Json:
    """The share of replies that contain an answer, with all articles in the state and with none."""
    articles = open_dataset("squad", split=split)
    sample = articles.sample(limit)
    asked = [
        (stream.name, fact)
        for stream in sample
        for chunk in stream.chunks
        for fact in chunk.facts
        if fact.asked
    ]
    settings = _settings(memory, model) | {"data": sample.source}
    with open_run(out, "chat-squad", settings, overwrite=overwrite) as folder:
        states = dict.fromkeys(ARMS, memory.empty())
        for article in articles:
            text = "\n\n".join(chunk.text for chunk in article.chunks)
            states["memory"] = memory.write(states["memory"], text, source=article.name)
        done = {(item["id"], item["arm"]) for item in folder.items()}
        for arm, start in tqdm(list(itertools.product(ARMS, range(0, len(asked), BATCH))), "squad"):
            batch = [each for each in asked[start : start + BATCH] if (each[1].id, arm) not in done]
            prompts = Prompts(model)
            for _, fact in batch:
                messages = [{"role": "user", "content": fact.question}]
                memory.chat(states[arm], messages, prompts, max_tokens=REPLY_TOKENS)
            replies = model.generate(prompts.ids, REPLY_TOKENS, batch_size=BATCH)
            folder.add(
                {"id": fact.id, "arm": arm, "article": article, "question": fact.question}
                | {"reply": reply.text, "hit": has_answer(reply.text, fact)}
                for (article, fact), reply in zip(batch, replies, strict=True)
            )
        items = list(folder.items())
        arms = {arm: _share([item for item in items if item["arm"] == arm]) for arm in ARMS}
        occupancy = memory.occupancy(states["memory"])
        return folder.finish({"articles": len(articles), "occupancy": occupancy, "arms": arms})


def has_answer(reply: str, fact: Fact) -> bool:
    """As whole words, whatever the case, articles and punctuation."""
    return any(find(words(answer), words(reply)) for answer in (fact.answer, *fact.other_answers))


def _share(items: Sequence[Json]) -> Json:
    hits, articles = [item["hit"] for item in items], [item["article"] for item in items]
    return {"n": len(hits), "share": share(hits), "interval": share_interval(hits, articles)}


def long(memory: Memory, model: Backbone, out: Path, turns: int, overwrite: bool = False) -> Json:
    """Time and memory around a tenth of the way through a conversation, and at its end."""
    settings = _settings(memory, model) | {"turns": turns}
    with open_run(out, "chat-long", settings, overwrite=overwrite) as folder:
        state = out / "chat.state"
        if not (done := sum(1 for _ in folder.items())):
            state.unlink(missing_ok=True)
        conversation = Conversation(memory, state, model, REPLY_TOKENS)
        for text in tqdm(list(itertools.islice(_script(), done, turns)), "long"):
            with peak_memory() as peak:  # Of this turn: loading would hide any growth.
                start = time.perf_counter()
                reply = conversation.turn(text)
                cost = {"seconds": time.perf_counter() - start, "peak_bytes": peak()}
            folder.add([cost | {"text": text, "reply": reply, "process": os.getpid()}])
        items, half = list(folder.items()), max(turns // 40, 1)
        early = _stretch(items, turns // 10 - half, turns // 10 + half, model)
        late = _stretch(items, turns - 2 * half, turns, model)
        return folder.finish(
            {
                "early": early,
                "late": late,
                "time_ratio": late["median_seconds"] / early["median_seconds"],
                "processes": len({item["process"] for item in items}),
                "state_file_bytes": state.stat().st_size,
            }
        )


def _script() -> Iterator[str]:
    """Generated statements without end, and a question about every other one."""
    for seed in itertools.count():
        chunks = generate_stream(StreamSpec(facts=40, kinds=("once",)), seed).chunks
        for number, chunk in enumerate(chunks):
            yield chunk.text
            yield from (fact.question for fact in chunk.facts[: number % 2])


def _stretch(items: Sequence[Json], start: int, stop: int, model: Backbone) -> Json:
    items = items[start:stop]
    return {
        "turns": [start + 1, stop],
        "median_seconds": statistics.median(item["seconds"] for item in items),
        "median_reply_tokens": statistics.median(model.count_tokens(i["reply"]) for i in items),
        "peak_bytes": max(item["peak_bytes"] or 0 for item in items) or None,
    }


def _settings(memory: Memory, model: Backbone) -> Json:
    described = {"name": model.name, "revision": model.revision, "dtype": str(model.decoder.dtype)}
    return {"memory": memory.describe(), "model": described, "max_tokens": REPLY_TOKENS}


def squad_table(results: Json) -> Table:
    rows = [
        [ARMS[name], percent(arm["share"], arm["interval"]), str(arm["n"])]
        for name, arm in results["arms"].items()
    ]
    return Table(["SQuAD", "Answer in the reply (95% interval)", "n"], rows)


def long_table(results: Json) -> Table:
    rows = [
        [
            "{} to {}".format(*stretch["turns"]),
            decimal(stretch["median_seconds"], digits=3),
            f"{stretch['median_reply_tokens']:.0f}",
            byte_size(stretch["peak_bytes"]),
        ]
        for stretch in (results["early"], results["late"])
    ]
    # A new process starts afresh, so its memory says nothing of the turns before.
    peak = "Peak memory" + " (resumed: not comparable)" * (results["processes"] > 1)
    return Table(["Turns", "Median seconds a turn", "Median tokens a reply", peak], rows)


def define_flags(values: flags.FlagValues) -> None:
    text = functools.partial(flags.DEFINE_string, flag_values=values)
    choice = functools.partial(flags.DEFINE_enum, flag_values=values)
    text("out", None, "The folder for the runs.", required=True)
    text("memory", "episodic", "A name or a folder.")
    text("model", DEFAULT_MODEL, "The chat model: a name, a folder, or `tiny`.")
    flags.DEFINE_list("measures", list(MEASURES), "Which to run.", flag_values=values)
    flags.DEFINE_integer("limit", 200, "Questions in `squad`.", 1, flag_values=values)
    flags.DEFINE_integer("turns", 2000, "Turns in `long`.", 10, flag_values=values)
    choice("split", "test", ["test", "validation"], "Of SQuAD. Tune on validation only.")
    choice(
        "dtype", "float32", ["float32", "bfloat16"], "Of the chat model and the memory's backbone."
    )
    flags.DEFINE_bool("overwrite", False, "Start afresh, even over a different run.", values)


def run(values: flags.FlagValues) -> Iterator[Table]:
    if unknown := [name for name in values.measures if name not in MEASURES]:
        raise unknown_name("measure", unknown[0], MEASURES)
    if not values.measures:
        raise InputError(f"--measures is empty; choose among {', '.join(MEASURES)}")
    out, name, overwrite = user_path(values.out), values.model, values.overwrite
    memory = Memory.load(values.memory, dtype=values.dtype)
    memory.episodic("chat")
    if name == "tiny":
        from tests.tiny import write_tiny_qwen

        name = write_tiny_qwen(out / "tiny")
    model = load_backbone(name, values.dtype)
    if "long" in values.measures:  # First, or what `squad` frees would hide its growth.
        yield long_table(long(memory, model, out / "long", values.turns, overwrite))
    if "squad" in values.measures:
        yield squad_table(
            squad(memory, model, out / "squad", values.limit, values.split, overwrite)
        )


def main(arguments: Sequence[str]) -> None:
    try:
        if arguments[1:]:
            raise InputError(f"unexpected argument {arguments[1]!r}; settings are --flag=value")
        for table in run(flags.FLAGS):
            print(table, end="\n\n", flush=True)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    define_flags(flags.FLAGS)
    app.run(main)
