"""What `strata`, `srrm` and `qa` share: the flags that choose readers, and the run of each one."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from jaxmem.cli import own_readers
from jaxmem.cli.arguments import Definer, refuse_arguments
from jaxmem.errors import InputError, unknown_name
from jaxmem.files import is_url, user_path

if TYPE_CHECKING:
    from jaxmem.backbone import Backbone
    from jaxmem.evaluate import Prompts, Reader
    from jaxmem.memory import Memory

_MEMORY_READERS = ("memory", "other_stream", "empty")
_CONTEXT_READERS = ("context", "window", "cache", "store", "none")
# Flags that only some readers use. One that no chosen reader uses is a mistake.
_USED_BY = {
    "rule": _MEMORY_READERS,
    "state_bytes": (*_MEMORY_READERS, "window", "cache", "store"),
    "window_tokens": ("window", "cache"),
    "hits": ("store",),
    **dict.fromkeys(("question_prompt", "recital_prompt", "system_prompt"), _CONTEXT_READERS),
}
_DECOY_FACTS = 200
_LOADING = ("dtype", "devices", "shard_weights")

Decoy = Callable[[], Iterable[str]]
"""Makes the chunks of another stream, for the `other_stream` reader."""


def define_flags(define: Definer) -> None:
    define.text("out", help="The folder for the results. An interrupted run in it is resumed.")
    define.switch("overwrite", help="Start afresh, even over a different run.")
    define.texts("memory", help="A workdir, folder or shipped memory.")
    define.texts("model", help="A Hugging Face name or a folder.")
    define.text("endpoint", help="An OpenAI-compatible server of each --model, ending in /v1.")
    define.list(
        "reader",
        help=f"One or more of {', '.join(_CONTEXT_READERS)} and, with --memory, "
        f"{', '.join(_MEMORY_READERS)}; or module:factory, a function or class of your own "
        "that makes a Reader, and is given `backbone` or `memory` if it has such a parameter. "
        "By default context or memory.",
    )
    define.choice("dtype", enum_values=["float32", "bfloat16"], help="Of the backbone.")
    define.count("devices", help="How many devices to divide each batch among; 1 by default.")
    define.switch("shard_weights", help="Divide the backbone among them too.")
    define.text("rule", help="Another update rule for the memory.")
    define.count("state_bytes", help="Of any reader that has a size; by default the memory's.")
    define.count("window_tokens", help="The window's length; 1024 if it has no size in bytes.")
    define.count("hits", help="Chunks that the store shows for a question; 3 by default.")
    define.text("question_prompt", help="A template with {context} and {question}.")
    define.text("recital_prompt", help="The same, for SRRM's request to restate everything.")
    define.text("system_prompt", help="A system message in place of the model's own.")
    define.count("max_tokens", help="The allowance for one answer; 32, or 20 on BABILong.")
    define.count("seed", default=0, lower_bound=None, help="Chooses generated facts and samples.")


def given(flag_values: flags.FlagValues, *names: str) -> dict[str, Any]:
    """Those of the named flags that are set, so that the library's defaults stand for the rest."""
    return {name: value for name in names if (value := flag_values[name].value) is not None}


def refuse(flag_values: flags.FlagValues, names: Sequence[str], why: str) -> None:
    if unused := given(flag_values, *names):
        raise InputError(f"--{min(unused)} {why}")


def whole_numbers(name: str, values: Sequence[str]) -> list[int]:
    if not values or not all(value.isdecimal() for value in values):
        raise InputError(f"--{name} takes whole numbers such as 10,20, not {','.join(values)!r}")
    return [int(value) for value in values]


def check(flag_values: flags.FlagValues, arguments: Sequence[str]) -> None:
    """Finds the mistakes that need no model to be loaded."""
    refuse_arguments(arguments)
    needs = {kind: _needs(kind) for kind in _kinds(flag_values)}
    sources, loads = _sources(flag_values), any(needs.values())
    if (flag_values.memory and flag_values.model) or (loads and not sources):
        raise InputError("give either --memory=MEMORY or --model=MODEL")
    if not flag_values.out:
        raise InputError("give --out=DIR, a folder for the results")
    if flag_values.endpoint is not None:
        if not flag_values.model:
            raise InputError("--endpoint goes with --model=NAME, as the server calls it")
        refuse(flag_values, _LOADING, "has no effect on a served model")
        if "window" in needs:
            raise InputError("--reader=window needs the model's tokenizer, so not --endpoint")
        if "cache" in needs:
            raise InputError("--reader=cache needs the model's own cache, so not --endpoint")
    users = set(needs)
    for kind, needed in needs.items():
        if "memory" in needed:
            if not flag_values.memory:
                raise InputError(f"--reader={kind} needs --memory")
            users.add("memory")
    for name in given(flag_values, *_USED_BY):
        if users.isdisjoint(_USED_BY[name]):
            raise InputError(
                f"--{name} has an effect only with --reader={'|'.join(_USED_BY[name])}"
            )
    if not loads:
        refuse(flag_values, _LOADING, "has no effect, since no reader takes a backbone")
        if sources:
            logging.getLogger(__name__).warning("No reader takes %s; it is not loaded.", sources[0])
    _prompts(flag_values)


def evaluate_all(
    flag_values: flags.FlagValues,
    evaluate: Callable[["Reader", Path], object],
    decoy: Decoy | None = None,
) -> None:
    """Runs every reader on every model or memory, then writes the reports and prints the tables."""
    from jaxmem import report
    from jaxmem.data.synthetic.fact_lists import fact_list

    decoy = decoy or (lambda: [chunk.text for chunk in fact_list(_DECOY_FACTS, flag_values.seed)])
    out, folders = user_path(flag_values.out), _folders(flag_values)
    if len(folders) > 1 and (out / "run.json").exists():
        raise InputError(f"{out} holds a single run; choose another folder for several")
    remaining = iter(folders)
    for source, kinds in _plan(flag_values):
        for reader in _readers(source, kinds, flag_values, decoy):
            evaluate(reader, folder := next(remaining))
            report.write_report(folder)
            del reader  # So that one model's weights are freed before the next one loads.
    if len(folders) > 1:
        report.write_report(folders, out / "report.html")
    print(report.format_results(folders))


def _kinds(flag_values: flags.FlagValues) -> list[str]:
    default = "memory" if flag_values.memory else "context"
    return list(dict.fromkeys(flag_values.reader or [default]))


def _needs(kind: str) -> tuple[str, ...]:
    """What has to be loaded for a kind of reader: a `memory`, a `backbone` or nothing."""
    if kind in _MEMORY_READERS:
        return ("memory",)
    if kind in _CONTEXT_READERS:
        return ("backbone",)
    if {":", "."}.isdisjoint(kind):
        raise unknown_name("reader", kind, (*_MEMORY_READERS, *_CONTEXT_READERS, "module:factory"))
    return own_readers.parameters(kind)


def _sources(flag_values: flags.FlagValues) -> list[str]:
    return flag_values.memory or flag_values.model or []


def _plan(flag_values: flags.FlagValues) -> list[tuple[str | None, list[str]]]:
    """The kinds of reader to run on each model or memory, then those that need none."""
    kinds = _kinds(flag_values)
    loading = [kind for kind in kinds if _needs(kind)]
    plan: list[tuple[str | None, list[str]]] = [(each, loading) for each in _sources(flag_values)]
    plan.append((None, [kind for kind in kinds if kind not in loading]))
    return [(source, chosen) for source, chosen in plan if chosen]


def _folders(flag_values: flags.FlagValues) -> list[Path]:
    """`--out` itself for one run, and a folder inside it for each of several."""
    plan, several_kinds = _plan(flag_values), len(_kinds(flag_values)) > 1
    places = (Path(x) if is_url(x) else user_path(x) for x, _ in plan if x is not None)
    names = [place.resolve().name for place in places]
    if len(set(names)) < len(names):
        names = [f"{number}-{name}" for number, name in enumerate(names, 1)]
    prefixes = [[name] * (len(names) > 1) for name in names] + [[]]
    return [
        user_path(flag_values.out) / "-".join(prefix + [kind.replace(":", ".")] * several_kinds)
        for prefix, (_, kinds) in zip(prefixes, plan, strict=False)
        for kind in kinds
    ]


def _readers(
    source: str | None, kinds: Sequence[str], flag_values: flags.FlagValues, decoy: Decoy
) -> Iterator["Reader"]:
    if source is None:
        yield from map(own_readers.make_reader, kinds)
        return

    import jaxmem
    from jaxmem.backbone import ServedModel

    loading = given(flag_values, *_LOADING)
    backbone: Any
    if flag_values.memory:
        memory = jaxmem.Memory.load(source, **loading, **given(flag_values, "state_bytes", "rule"))
        backbone, state_bytes = memory.backbone, memory.state_bytes
    elif flag_values.endpoint is not None:
        backbone, state_bytes = ServedModel(flag_values.endpoint, source), flag_values.state_bytes
    else:
        backbone, state_bytes = jaxmem.load_backbone(source, **loading), flag_values.state_bytes
    loaded: dict[str, Any] = {"backbone": backbone} | (
        {"memory": memory} if flag_values.memory else {}
    )
    for kind in kinds:
        if kind in _MEMORY_READERS:
            yield _memory_reader(kind, memory, decoy)
        elif kind in _CONTEXT_READERS:
            yield _context_reader(kind, backbone, state_bytes, flag_values)
        else:
            yield own_readers.make_reader(kind, **loaded)


def _memory_reader(kind: str, memory: "Memory", decoy: Decoy) -> "Reader":
    from jaxmem.evaluate import MemoryReader, OtherStream

    reader = MemoryReader(memory)
    return reader if kind == "memory" else OtherStream(reader, () if kind == "empty" else decoy())


def _context_reader(
    kind: str, backbone: "Backbone", state_bytes: int | None, flag_values: flags.FlagValues
) -> "Reader":
    from jaxmem.evaluate import CarriedCache, FullContext, NoContext, SlidingWindow, TextStore

    prompts = _prompts(flag_values)
    if kind == "store":
        size = {"state_bytes": state_bytes} if state_bytes else {}
        return TextStore(backbone, prompts=prompts, **size, **given(flag_values, "hits"))
    if kind in ("window", "cache"):
        windowed = SlidingWindow if kind == "window" else CarriedCache
        if flag_values.window_tokens:
            return windowed(backbone, flag_values.window_tokens, prompts)
        if state_bytes:
            return windowed(backbone, backbone.tokens_within(state_bytes), prompts)
        return windowed(backbone, prompts=prompts)
    return (FullContext if kind == "context" else NoContext)(backbone, prompts)


def _prompts(flag_values: flags.FlagValues) -> "Prompts":
    from jaxmem.evaluate import Prompts

    chosen = given(flag_values, "question_prompt", "recital_prompt", "system_prompt")
    return Prompts(**{name.removesuffix("_prompt"): text for name, text in chosen.items()})
