"""LMEB's 22 data sets, as its loader lays them out (github.com/KaLM-Embedding/LMEB)."""

import enum
from typing import Literal, NamedTuple

MEMORY_TYPES = ("episodic", "dialogue", "semantic", "procedural")

CandidateKey = Literal["scene", "query", "either"]
"""What names a query's candidate list: the first two parts of its id, all of it, or either."""


class Layout(enum.Enum):
    """How many folders below the data set's own its corpus lies, and its queries."""

    FLAT = (0, 0)
    SHARED = (0, 1)
    OWN = (1, 1)
    GROUP = (1, 2)


class LmebDataset(NamedTuple):
    name: str
    memory_type: str
    folder: str
    subsets: int
    layout: Layout
    candidates: CandidateKey | None


LMEB_DATASETS = {
    dataset.name: dataset
    for dataset in [
        LmebDataset("EPBench", "episodic", "EPBench", 54, Layout.GROUP, None),
        LmebDataset("KnowMeBench", "episodic", "KnowMeBench", 15, Layout.GROUP, None),
        LmebDataset("LoCoMo", "dialogue", "LoCoMo", 5, Layout.SHARED, "scene"),
        LmebDataset("LongMemEval", "dialogue", "LongMemEval", 6, Layout.SHARED, "scene"),
        LmebDataset("REALTALK", "dialogue", "REALTALK", 3, Layout.SHARED, "scene"),
        LmebDataset("TMD", "dialogue", "TMD", 12, Layout.SHARED, "scene"),
        LmebDataset("MemBench", "dialogue", "MemBench", 10, Layout.OWN, "scene"),
        LmebDataset("ConvoMem", "dialogue", "ConvoMem", 6, Layout.OWN, "scene"),
        LmebDataset("QASPER", "semantic", "QASPER", 1, Layout.FLAT, "query"),
        LmebDataset("NovelQA", "semantic", "NovelQA", 7, Layout.SHARED, "query"),
        LmebDataset("PeerQA", "semantic", "PeerQA", 1, Layout.FLAT, "query"),
        LmebDataset("CovidQA", "semantic", "Covid-QA", 1, Layout.FLAT, "query"),
        LmebDataset("ESGReports", "semantic", "ESG-Reports", 1, Layout.FLAT, "query"),
        LmebDataset("MLDR", "semantic", "MLDR", 1, Layout.FLAT, "query"),
        LmebDataset("LooGLE", "semantic", "LooGLE", 2, Layout.OWN, "query"),
        LmebDataset("LMEB_SciFact", "semantic", "SciFact", 1, Layout.FLAT, None),
        LmebDataset("Gorilla", "procedural", "Gorilla", 3, Layout.OWN, None),
        LmebDataset("ToolBench", "procedural", "ToolBench", 1, Layout.FLAT, None),
        LmebDataset("ReMe", "procedural", "ReMe", 9, Layout.GROUP, None),
        LmebDataset("Proced_mem_bench", "procedural", "Proced_mem_bench", 3, Layout.SHARED, None),
        LmebDataset("MemGovern", "procedural", "MemGovern", 48, Layout.OWN, None),
        LmebDataset("DeepPlanning", "procedural", "DeepPlanning", 3, Layout.OWN, "query"),
    ]
}
TASKS = sum(dataset.subsets for dataset in LMEB_DATASETS.values())
