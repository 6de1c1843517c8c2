"""Kills writers of one state file at random, and checks that nothing acknowledged is lost.

usage: python -m benchmarks.durability [--kills=100] [--aimed=5]

Two processes at once write, forget and chat, on a tiny random model. Each random kill ends one of
them, and another takes its place. Each aimed kill ends both while the file is being replaced.
A writer loads and compiles before it joins in, so that the kills fall in its real work.
"""

import collections
import contextlib
import functools
import itertools
import json
import multiprocessing
import os
import random
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from unittest import mock

import jax
from absl import app, flags
from tqdm import tqdm

from jaxmem import InputError, Memory, load_backbone
from jaxmem.cli.main import run
from jaxmem.memory import EpisodicMemory
from jaxmem.memory.conversation import Conversation
from jaxmem.memory.episodic.network import EpisodicNetwork
from tests.tiny import write_tiny_qwen
from tests.tiny_training import episodic_config

ACTIONS = ("write", "forget", "chat")
ROUND, PATIENCE = (0.1, 0.4), 300  # Seconds.
IMPORTS = ["jaxmem.memory", "tests.tiny_training", "chardet", "filelock", "dateutil.parser"]


class Agreeable:
    """A chat model. Which one replies makes no difference to the file."""

    window = 4096
    count_tokens = staticmethod(len)

    def reply(self, messages: object, max_tokens: int) -> Iterator[str]:
        yield "Noted."


class Trial:
    """A state file, and a journal of what was begun on it and what was acknowledged."""

    def __init__(self, memory: Memory, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.memory, self.folder, self.state = memory, folder, folder / "state"
        self.journal, self.go = folder / "journal", folder / "go"
        self.journal.touch()

    def log(self, stage: str, action: str, note: object) -> None:
        with self.journal.open("a") as journal:
            journal.write(f"{stage} {action} {note}\n")

    def act(self, action: str, note: str) -> None:
        self.log("begun", action, note)
        text, file = f"Box {note}.", self.folder / note
        if action == "chat":
            conversation = Conversation(self.memory, self.state, Agreeable())
            conversation.turn(text, lambda _: self.log("done", action, note))
            return
        file.write_text(text)
        argument = str(file) if action == "write" else f"--source={file}"
        failed = run([action, f"--state={self.state}", "--memory=tiny", argument])
        self.log("failed" if failed else "done", action, note)

    def notes(self, stage: str, *actions: str) -> set[str]:
        lines = map(str.split, self.journal.read_text().split("\n")[:-1])
        return {note for at, action, note in lines if at == stage and action in actions}

    def is_ready(self, name: int) -> bool:
        return str(name) in self.notes("done", "start")

    def is_being_replaced(self) -> bool:
        return any(self.folder.glob(".*.state"))

    def faults(self) -> set[str]:
        """Writers go on meanwhile, so the journal is read before the file and again after it."""
        kept, forgotten = self.notes("done", "write", "chat"), self.notes("done", "forget")
        try:
            episodes = self.memory.episodes(self.memory.load_state(self.state))
        except InputError as error:
            return {str(error)}
        held = {episode.text.removeprefix("Box ").removesuffix(".") for episode in episodes}
        return {
            *(f"{note} was lost" for note in kept - self.notes("begun", "forget") - held),
            *(f"{note} came back" for note in forgotten & held),
            *(f"a command failed on {note}" for note in self.notes("failed", *ACTIONS)),
        }


def work(folder: Path, name: int, seed: int) -> None:
    """A writer's life: until it is killed, or the process that would kill it is gone."""
    tqdm.set_lock(threading.RLock())  # Its own is a semaphore, which a kill would leak.
    memory, generator = Memory.load(folder / "memory"), random.Random(f"{seed} {name}")
    mock.patch.object(Memory, "load", return_value=memory).start()
    rehearsal, trial = Trial(memory, folder / f"rehearsal{name}"), Trial(memory, folder / "trial")
    for action, note in [("write", "0x1"), ("chat", "0x2"), ("forget", "0x1")]:
        rehearsal.act(action, note)
    trial.log("done", "start", name)
    notes, written = (f"{name}x{number}" for number in itertools.count()), []
    while multiprocessing.parent_process().is_alive():
        if not trial.go.exists():
            time.sleep(0.02)
        elif (action := generator.choice(ACTIONS)) == "chat":
            trial.act(action, next(notes))
        elif action == "forget" and written:
            trial.act(action, written.pop(generator.randrange(len(written))))
        else:
            written.append(next(notes))
            trial.act("write", written[-1])


@contextlib.contextmanager
def writers(folder: Path, seed: int) -> Iterator[Callable[..., list[int]]]:
    """Yields a function that kills the named writers, starts others, and names those alive."""
    alive: dict[int, multiprocessing.Process] = {}
    names, context = itertools.count(), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(IMPORTS)  # A running JAX cannot be forked; an imported one can.

    def kill(victims: list[int]) -> None:
        for name in victims:
            alive[name].kill()
        for name in victims:
            alive[name].join()
            if alive.pop(name).exitcode >= 0:
                raise RuntimeError(f"writer {name} had stopped by itself")

    def replace(*victims: int) -> list[int]:
        kill(list(victims))
        while len(alive) < 2:
            name = next(names)
            alive[name] = context.Process(target=work, args=(folder, name, seed), daemon=True)
            alive[name].start()
        return list(alive)

    try:
        yield replace
    finally:
        kill(list(alive))


def wait_until(is_so: Callable[[], bool], pause: float) -> None:
    deadline = time.monotonic() + PATIENCE
    while not is_so():
        if time.monotonic() > deadline:
            raise RuntimeError(f"the writers made no progress in {PATIENCE} s")
        time.sleep(pause)


def measure(memory: Memory, folder: Path, kills: int, aimed: int, seed: int) -> dict[str, object]:
    memory.save(folder / "memory")
    trial, generator, faults = Trial(memory, folder / "trial"), random.Random(seed), set()
    memory.save_state(memory.empty(), trial.state)
    with writers(folder, seed) as replace:
        alive = replace()
        for number in range(kills + aimed):
            for name in alive:
                wait_until(functools.partial(trial.is_ready, name), 0.05)
            trial.go.touch()
            time.sleep(generator.uniform(*ROUND))
            if number < kills:
                alive = replace(generator.choice(alive))
            else:
                wait_until(trial.is_being_replaced, 0.0002)
                alive = replace(*alive)
            faults |= trial.faults()
            trial.go.unlink()  # Or the survivor would fill the state while the other starts.
    faults |= trial.faults()
    counts = collections.defaultdict(dict)
    for action in ACTIONS:
        done = trial.notes("done", action)
        counts["acknowledged"][action] = len(done)
        counts["interrupted"][action] = len(trial.notes("begun", action) - done)
    return {"kills": kills, "aimed": aimed, **counts, "faults": sorted(faults)}


def main(_: Sequence[str]) -> int:
    given = flags.FLAGS
    with tempfile.TemporaryDirectory() as scratch:
        # So that only the first writers compile.
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{scratch}/compiled")
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        (model := Path(scratch) / "model").mkdir()
        backbone = load_backbone(str(write_tiny_qwen(model)))
        # Room for all that is written, since a refusal would count as a fault.
        size = 2**16 + 2**12 * (given.kills + given.aimed)
        config = episodic_config(backbone.name, f"memory.state_bytes={size}").memory
        network = jax.jit(EpisodicNetwork, static_argnums=0)(config, backbone.decoder)
        memory = EpisodicMemory(config, backbone, network)
        results = measure(memory, Path(scratch), given.kills, given.aimed, given.seed)
    print(json.dumps(results, indent=2))
    return int(bool(results["faults"]))


if __name__ == "__main__":
    flags.DEFINE_integer("kills", 100, "Kills at random moments.", lower_bound=0)
    flags.DEFINE_integer("aimed", 5, "Kills while the file is being replaced.", lower_bound=0)
    flags.DEFINE_integer("seed", 0, "Chooses the moments and the actions.")
    app.run(main)
