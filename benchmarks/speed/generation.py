"""Prefill and decoding of one prompt in both dtypes, beside llama.cpp.

llama.cpp takes part with `--real` SmolLM2 weights, on a CPU, if its programs are on the path.
"""

import contextlib
import dataclasses
import functools
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np

from benchmarks.record import cores
from benchmarks.speed.bench import Bench, continued
from benchmarks.speed.harness import Work
from jaxmem.backbone import Backbone

Generator = Callable[[list[int], int], object]
"""Continues a prompt by exactly so many tokens."""


def works(bench: Bench) -> Iterator[Work]:
    long, new = bench.scaled(512, 32), bench.scaled(64, 4)
    ids = np.resize(bench.backbone.tokenizer.encode(bench.text(long)), long).tolist()
    generators: dict[str, Generator] = {}
    for dtype in ("bfloat16", "float32"):
        own = bench if dtype == bench.dtype else dataclasses.replace(bench, dtype=dtype)
        generators[f"jaxmem, {dtype}"] = functools.partial(_generate, own.backbone)
    with contextlib.ExitStack() as stack:
        suits = bench.real and "SmolLM2" in bench.model and jax.default_backend() == "cpu"
        if suits and shutil.which("llama-server"):
            generators |= _served(bench.model, stack)
        for name, prompt, tokens, targets in (
            (f"Reading {long} tokens", ids, 1, {}),
            (f"Generating {new} tokens", ids[:16], new, {"jaxmem, float32": 1.5}),
        ):
            rivals = {x: functools.partial(run, prompt, tokens) for x, run in generators.items()}
            yield Work(name, rivals, targets, count=new if targets else long, unit="tokens")


def _generate(backbone: Backbone, prompt: list[int], tokens: int) -> object:
    return continued(backbone, np.array([prompt]), tokens)


def _served(model: str, stack: contextlib.ExitStack) -> dict[str, Generator]:
    import openai

    from benchmarks.peers import llama_cpp

    def generate(client: openai.OpenAI, prompt: list[int], tokens: int) -> object:
        exactly = {"cache_prompt": False, "ignore_eos": True}
        reply = client.completions.create(
            model=model, prompt=prompt, max_tokens=tokens, temperature=0, extra_body=exactly
        )
        if not reply.usage or reply.usage.completion_tokens != tokens:
            raise SystemExit(f"llama.cpp did not generate {tokens} tokens: {reply.usage}")
        return reply

    folder, generators = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
    for kind, path in llama_cpp.write_each_size(model, folder).items():
        endpoint = stack.enter_context(llama_cpp.serving(path, 1024, cores()))
        client = openai.OpenAI(base_url=endpoint, api_key="none")
        generators[f"llama.cpp, {kind}"] = functools.partial(generate, client)
    return dict(generators)
