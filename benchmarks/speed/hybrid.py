"""A model with recurrent layers beside transformers and llama.cpp, and its windowed reader.

For a `--model` such as Qwen/Qwen3.5-0.8B. llama.cpp takes part on a CPU, if llama-cpp-python is
installed.
"""

import functools
import importlib.util
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from benchmarks.record import cores
from benchmarks.speed.bench import Bench, continued, layer_parameters
from benchmarks.speed.harness import Work, agree
from jaxmem.backbone import Backbone
from jaxmem.backbone.cache import Cache
from jaxmem.backbone.decoder import Decoder
from jaxmem.backbone.model import shape_of
from jaxmem.backbone.shapes import parameter_count
from jaxmem.evaluate import CarriedCache
from jaxmem.files import cache_dir

LLAMA_CPP = "llama.cpp, F16"


def works(bench: Bench) -> Iterator[Work]:
    if shape_of(bench.model).recurrence is None:
        return
    backbone, long, new = bench.backbone, bench.scaled(2048, 32), bench.scaled(64, 4)
    ids = np.resize(backbone.tokenizer.encode(bench.text(long)), long).tolist()
    readers: dict[str, Callable[[], Any]] = {"jaxmem": lambda: _read(backbone, ids)}
    writers: dict[str, Callable[[], Any]] = {
        "jaxmem": lambda: continued(backbone, np.array([ids[:16]]), new)
    }
    if peer := bench.peer:
        tensor = bench.torch.tensor([ids])
        readers["transformers"] = lambda: bench.done(peer(tensor, logits_to_keep=1).logits[0, 0])
    if other := _llama_cpp(backbone, long):
        readers[LLAMA_CPP] = lambda: other.read(ids)
        writers[LLAMA_CPP] = lambda: other.generate(ids[:16], new, backbone.tokenizer.size)

    def same(outputs: Mapping[str, Any]) -> float:
        ours, *theirs = outputs.values()
        return agree([ours] * len(theirs), theirs, max(bench.tolerance, 1e-2))

    yield Work(
        f"Reading {long:,} tokens",
        readers,
        {"transformers": 2.0},
        count=long,
        unit="tokens",
        flops=2.0 * layer_parameters(backbone.config) * backbone.config.num_layers * long,
        difference=same if len(readers) > 1 else None,
    )
    weights = float(parameter_count(backbone.config) * backbone.decoder.dtype.itemsize)
    cost: dict[str, Any] = {"count": new, "unit": "tokens", "bytes_read": weights * new}
    yield Work(f"Generating {new} tokens", writers, {LLAMA_CPP: 1.0}, **cost)
    yield _windowed(bench)


def _read(backbone: Backbone, ids: list[int]) -> Float[Array, " V"]:
    """As `generate` reads a long prompt."""
    return _next_logits(backbone.decoder, backbone.prefill(ids[:-1]).cache, np.array([ids[-1:]]))


@jax.jit
def _next_logits(decoder: Decoder, shared: Cache, last: Int[Array, "1 1"]) -> Float[Array, " V"]:
    hidden, _ = decoder.run(decoder.embed(last), last >= 0, cache=decoder.init_cache(1, 1, shared))
    return decoder.head(decoder.final_norm(hidden))[0, 0]


def _windowed(bench: Bench) -> Work:
    reader = CarriedCache(bench.backbone, bench.scaled(1024, 8))
    early, late = bench.scaled(2000), bench.scaled(20_000)
    states = {early: reader.write(reader.empty(), [bench.text(early)])}
    states[late] = reader.write(states[early], [bench.text(late - early)])
    chunk = bench.text(bench.scaled(512, 8) - 1)
    tokens = bench.backbone.count_tokens(f"{chunk}\n")
    rivals = {
        f"after {read:,} tokens": functools.partial(reader.write, state, [chunk])
        for read, state in states.items()
    }
    return Work(f"Windowed reader, {tokens} more tokens", rivals, count=tokens, unit="tokens")


def _llama_cpp(backbone: Backbone, window: int) -> Any:
    if jax.default_backend() != "cpu" or not importlib.util.find_spec("llama_cpp"):
        return None
    from benchmarks.peers import llama_cpp_hybrid

    path = cache_dir() / "gguf" / f"{backbone.full_digest}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        llama_cpp_hybrid.write_gguf(backbone, unfinished := path.with_suffix(".unfinished"))
        unfinished.rename(path)
    return llama_cpp_hybrid.Model(path, window, cores())
