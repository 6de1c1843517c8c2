import json

import numpy as np
import pytest

from jaxmem.cli.main import run
from jaxmem.retrieval import Recall
from jaxmem.retrieval.retrievers import Query
from tests.retrieval.helpers import write_task

DOCUMENTS = ["Bo sings. The vault code is 7391.", "", "Ada rows.", "Cy paints.", "Ada rows."]


def scores(episodic, documents, query):
    [ranking] = Recall(episodic).search(documents, [query], len(documents))
    return dict(zip(ranking.positions.tolist(), ranking.scores.tolist(), strict=True))


def test_a_document_scores_as_recall_scores_its_best_sentence(episodic):
    documents, state, expected = DOCUMENTS[:4], episodic.empty(), {}
    for number, text in enumerate(documents):
        state = episodic.write(state, text, source=str(number))
    for episode in episodic.recall(state, "vault code", 9):
        expected.setdefault(int(episode.source), np.log(episode.score))
    found = scores(episodic, documents, Query("vault code"))
    assert found.pop(1) < min(found.values())
    assert found == pytest.approx(expected, abs=1e-3)


def test_nothing_is_evicted_and_every_copy_is_ranked(episodic):
    documents = DOCUMENTS + [f"Box {number} is shut." for number in range(500)]
    assert len(documents) > episodic.size
    found = scores(episodic, documents, Query("Who rows?"))
    assert (set(list(found)[:2]), len(found)) == ({2, 4}, len(documents))


def test_only_candidates_are_ranked_even_with_no_words(episodic):
    assert list(scores(episodic, DOCUMENTS, Query("rows", np.array([2, 3])))) == [2, 3]
    assert list(scores(episodic, DOCUMENTS, Query(" ", np.array([2, 3])))) == [3, 2]
    assert list(scores(episodic, DOCUMENTS, Query("rows", np.array([1])))) == [1]


def test_the_command_takes_a_memory(episodic_folder, tmp_path, capsys):
    flags = [f"--data={write_task(tmp_path / 'task')}", f"--out={tmp_path / 'out'}"]
    assert run(["lmeb", f"--model={episodic_folder}", *flags]) == 0
    assert json.loads((tmp_path / "out/results.json").read_text())["ndcg_at_10"] == 1
    assert "keeps token ids" in capsys.readouterr().out
