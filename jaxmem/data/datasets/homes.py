"""Where each data set is published, and where jaxmem keeps it."""

import os
from collections.abc import Sequence
from pathlib import Path

from jaxmem.data.datasets.download import Download
from jaxmem.data.datasets.lengths import length_name
from jaxmem.files import cache_dir, user_path

GITHUB = "https://github.com"
HUB = "https://huggingface.co"
SQUAD = "https://rajpurkar.github.io/SQuAD-explorer/dataset"
CREDITS = {
    "babi": "bAbI, Weston et al. (2015), CC BY 3.0",
    "babilong": "BABILong, Kuratov et al. (2024), Apache-2.0",
    "books": "books from Project Gutenberg, public domain in the United States",
    "fairytaleqa": "FairytaleQA, Xu et al. (2022), Apache-2.0",
    "friendsqa": "FriendsQA, Yang and Choi (2019), Apache-2.0; its text is television transcripts",
    "locomo": "LoCoMo, Maharana et al. (2024), CC BY-NC 4.0: non-commercial use only",
    "longmemeval": "LongMemEval, Wu et al. (2025), MIT",
    "molweni": "Molweni, Li et al. (2020), Apache-2.0",
    "qed": "QED, Lamm et al. (2020), on Natural Questions, Kwiatkowski et al. (2019), CC BY-SA 3.0",
    "squad": "SQuAD, Rajpurkar et al. (2016, 2018), CC BY-SA 4.0",
}
LONGMEMEVAL_FILES = {
    "oracle": "longmemeval_oracle",
    "s": "longmemeval_s_cleaned",
    "m": "longmemeval_m_cleaned",
}
_BOOKS = {
    "pride-and-prejudice.txt": (
        "Pride-and-Prejudice_1342/raw/81db45c9c48c592f0b77f01fc59e677ad0a5634e/1342-0.txt"
    ),
    "the-time-machine.txt": (
        "The-Time-Machine_35/raw/154a5c628743bd7d35d1af0fc4bcc017f0e111e1/35-0.txt"
    ),
    "treasure-island.txt": (
        "Treasure-Island_120/raw/46f38f7b63dbda34415ce29ef5548023a8ba8dda/120-0.txt"
    ),
}
_BABILONG = "RMT-team/babilong/resolve/ee0d588794c7ac098062ee0d247c733d62e94fe2"
_FAIRYTALEQA = "uci-soe/FairytaleQAData/archive/a24ddc17364666b7c13a425b9970c87368b03417.zip"
_FRIENDSQA = "emorynlp/FriendsQA/raw/9ce6c98a6acf13c87d96b6811e4409b5de43bdfe/dat"
_MOLWENI = "HIT-SCIR/Molweni/raw/2eb681d7e610ee3fda4ab3b4cc364554bd17ee67/MRC(withDiscourse)"
_QED = "google-research-datasets/QED/raw/2492920337122918bbfc7d12c1268b9af796c6cf"
_LOCOMO = "snap-research/locomo/raw/3eb6f2c585f5e1699204e3c3bdf7adc5c28cb376/data/locomo10.json"


def data_dir() -> Path:
    """The folder with a subfolder for each data set: `JAXMEM_DATA`, or one in the cache."""
    return user_path(os.environ.get("JAXMEM_DATA") or cache_dir() / "data")


def downloads(
    name: str,
    tasks: Sequence[str] = (),
    lengths: Sequence[int] = (),
    variant: str = "oracle",
    split: str = "test",
) -> list[Download]:
    """What belongs in the folder of a data set, or in that of the `books`."""
    hub = f"{os.environ.get('HF_ENDPOINT', HUB).rstrip('/')}/datasets"
    if name == "babilong":
        files = [
            f"data/{task}/{length_name(tokens)}.json"
            for task in tasks or ("qa1", "qa2", "qa3", "qa4", "qa5")
            for tokens in lengths or [0]
        ]
        return [Download(f"{hub}/{_BABILONG}/{file}", file) for file in files]
    if name == "longmemeval":
        file = f"{LONGMEMEVAL_FILES[variant]}.json"
        return [Download(f"{hub}/xiaowu0162/longmemeval-cleaned/resolve/main/{file}", file)]
    if name == "squad":
        file = f"{'dev' if split == 'test' else 'train'}-v1.1.json"
        return [Download(f"{SQUAD}/{file}", file)]
    if name == "books":
        return [Download(f"{GITHUB}/GITenberg/{path}", file) for file, path in _BOOKS.items()]
    path, target = {
        "babi": ("booydar/babilong/raw/main/data/tasks_1-20_v1-2.zip", "tasks_1-20_v1-2"),
        "fairytaleqa": (_FAIRYTALEQA, "data-by-train-split"),
        "friendsqa": (f"{_FRIENDSQA}/friendsqa_dev.json", "friendsqa_dev.json"),
        "locomo": (_LOCOMO, "locomo10.json"),
        "molweni": (f"{_MOLWENI}/test.json", "test.json"),
        "qed": (f"{_QED}/qed-dev.jsonlines", "qed-dev.jsonlines"),
    }[name]
    return [Download(f"{GITHUB}/{path}", target)]
