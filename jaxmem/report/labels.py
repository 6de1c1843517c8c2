"""What to call runs that stand side by side."""

from collections.abc import Sequence

from jaxmem.evaluate.runs import Run
from jaxmem.report.tables import byte_size


def last_part(name: str) -> str:
    """A model's name, less its owner or its folders."""
    return name.rstrip("/").rpartition("/")[2]


def model_name(run: Run) -> str:
    return last_part(str(run.results["settings"]["reader"].get("model", "")))


def run_labels(runs: Sequence[Run]) -> list[str]:
    """Names the readers or the models, whichever differ, then sizes or folders if need be."""
    readers = [run.results["settings"]["reader"]["name"] for run in runs]
    models = [model_name(run) for run in runs]
    labels = readers
    if len(set(models)) > 1:
        both = len(set(readers)) > 1
        pairs = zip(readers, models, strict=True)
        labels = [
            f"{reader}, {model}" if both and model else model or reader for reader, model in pairs
        ]
    for details in (
        [byte_size(run.results["state_bytes"]) for run in runs],
        [run.path.resolve().name for run in runs],
        [str(run.path) for run in runs],
    ):
        described = list(zip(labels, details, strict=True))
        labels = [
            f"{label}, {detail}" if any(a == label and b != detail for a, b in described) else label
            for label, detail in described
        ]
    return labels


def subtitle(runs: Sequence[Run]) -> str:
    """What the runs have in common."""
    readers = {run.results["settings"]["reader"]["name"] for run in runs}
    common = [min(names) for names in (readers, set(map(model_name, runs))) if len(names) == 1]
    return " on ".join(filter(None, common))


def episodic_notes(runs: Sequence[Run]) -> list[str]:
    """So that retrieval from kept text is not taken for what a state of vectors can do."""
    notes = []
    for label, run in zip(run_labels(runs), runs, strict=True):
        memory = run.results["settings"]["reader"].get("memory")
        if isinstance(memory, dict) and memory.get("holds") == "token ids":
            recital = " It recites by copying what it holds." * (run.protocol == "srrm")
            notes.append(
                f"{label}: an episodic memory. Its state keeps token ids, which it recalls and "
                f"reads again, so this is retrieval inside a fixed size.{recital}"
            )
    return notes


def data_notes(runs: Sequence[Run]) -> list[str]:
    """Whether the runs' data differ or were for training, and what was repaired in the files."""
    data, notes = [run.results["settings"]["data"] for run in runs], []
    if len({each["digest"] for each in data}) > 1:
        notes.append("These runs did not all read the same data; see their settings.")
    if any(each.get("spec", each).get("split") == "train" for each in data):
        notes.append("These are training questions, which a memory may have learnt.")
    for run in runs:
        if counts := run.results.get("data_notes"):
            listed = (f"{cause.replace('_', ' ')}, {n:,}" for cause, n in counts.items())
            notes.append(f"In the whole of the data: {'; '.join(listed)}.")
    return list(dict.fromkeys(notes))
