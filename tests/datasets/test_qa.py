import json

import pytest

from jaxmem import report
from jaxmem.cli.main import run
from jaxmem.data import open_dataset
from jaxmem.evaluate import Reader, Reply, run_qa, run_strata
from tests.evaluate.oracles import LastChunks, Perfect


class Says(Reader):
    def __init__(self, reply):
        self.reply = reply

    def empty(self):
        return ()

    def write(self, state, chunks):
        return state

    def answer(self, states, questions, max_tokens):
        return [self.reply(question) for question in questions]


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_history_is_written_once_and_its_questions_are_batched(data, tmp_path):
    dataset = open_dataset("locomo")
    results = run_qa(reader := Perfect(dataset), dataset, tmp_path / "out", batch_size=4)
    assert (reader.writes, reader.batches) == ([3], [4, 3])
    assert (results["metric"], results["n"]) == ("f1", 7)
    # The official rule cuts one gold answer short, and does not take `unknown` for an abstention.
    assert results["score"] == pytest.approx(4.5 / 7)
    assert results["other_scores"]["f1_any_abstention"] == pytest.approx(6.5 / 7)
    assert results["answerable"]["score"] == pytest.approx(4.5 / 5)
    assert results["categories"]["adversarial"]["abstention_rate"] == 1
    assert results["data_notes"]["evidence_repaired"] == 3


def test_babilong_averages_over_tasks_and_sets_seen_items_apart(data, tmp_path):
    dataset = open_dataset("babi", tasks=["qa1", "qa2"])
    results = run_qa(Says(lambda _: "The office."), dataset, tmp_path / "out")
    assert results["score"] == pytest.approx((1 / 3 + 1 / 2) / 2)
    tags = results["categories"]["qa1 at 0k"]["tags"]
    assert (tags["unseen"]["score"], tags["seen_in_training"]["score"]) == (0.5, 0)
    assert "qa1 at 0k, seen_in_training" in report.format_results(tmp_path / "out")


def test_an_interrupted_run_asks_only_what_is_left(data, tmp_path):
    dataset = open_dataset("babi", tasks=["qa1"], chunk_words=8)

    class Interrupted(Perfect):
        name = "Perfect"

        def answer(self, *arguments):
            if self.batches:
                raise KeyboardInterrupt
            return super().answer(*arguments)

    with pytest.raises(KeyboardInterrupt):
        run_qa(Interrupted(dataset), dataset, tmp_path / "out", batch_size=2)
    results = run_qa(reader := Perfect(dataset), dataset, tmp_path / "out")
    assert (reader.writes, reader.batches, results["n"], results["score"]) == ([1], [1], 3, 1)


def test_longmemeval_gets_a_hypothesis_file_and_no_official_name(data, tmp_path):
    replies = iter(["You have 3.", Reply("", out_of_range=True), "unknown"])
    results = run_qa(Says(lambda _: next(replies)), open_dataset("longmemeval"), tmp_path / "out")
    assert [results[key] for key in ("metric", "score", "n", "out_of_range")] == [
        "string_match",
        1,
        2,
        1,
    ]
    assert lines(tmp_path / "out/hypotheses.jsonl") == [
        {"question_id": "a", "hypothesis": "You have 3."},
        {"question_id": "b", "hypothesis": ""},
        {"question_id": "c_abs", "hypothesis": "unknown"},
    ]


def test_fairytaleqa_is_also_scored_with_stems_unless_its_items_predate_that(data, tmp_path):
    dataset, reader = open_dataset("fairytaleqa"), Says(lambda _: "x")
    assert list(run_qa(reader, dataset, tmp_path / "out")["other_scores"]) == ["rouge_l_stemmed"]
    first, *rest = lines(file := tmp_path / "out/items.jsonl")
    del first["scores"]["rouge_l_stemmed"]
    file.write_text("".join(f"{json.dumps(item)}\n" for item in (first, *rest)))
    assert run_qa(reader, dataset, tmp_path / "out")["other_scores"] == {}


def test_a_page_overlays_runs_and_keeps_replies_as_text(data, tmp_path):
    dataset, folders = open_dataset("fairytaleqa"), [tmp_path / "a", tmp_path / "b"]
    run_qa(Says(lambda _: "<b>"), dataset, folders[0])
    results = run_qa(Says(lambda _: Reply("", out_of_range=True)), dataset, folders[1])
    assert (results["score"], results["n"]) == (None, 0)
    page = report.write_report(folders, tmp_path / "page.html").read_text()
    assert all(text in page for text in ("&lt;b&gt;", "out of range", "repeated question ids, 1"))
    assert "<b>" not in page


def test_strata_ages_placed_facts_and_takes_half_marks_as_right(data, tmp_path):
    dataset = open_dataset("locomo")
    results = run_strata(LastChunks(dataset, 2), dataset, tmp_path / "a", ages=[1, 2])
    assert [(row["n"], row["accuracy"]) for row in results["ages"]] == [(4, 1), (2, 1), (1, 0)]
    run_strata(Says(lambda _: "kayak"), dataset, tmp_path / "b", ages=[])
    right = [item["answer"] for item in lines(tmp_path / "b/items.jsonl") if item["correct"]]
    assert right == ["a red kayak"]
    assert "0.5 or more on the data set's f1" in report.format_results(tmp_path / "b")


def test_the_commands(data, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    readers = "jaxmem.cli.evaluation._readers"
    monkeypatch.setattr(readers, lambda *_: [Says(lambda _: "office")])
    flags = ["--model=m", "--dataset=babi", "--data=~/data/babi", "--lengths=0k,200", "--tasks=qa2"]
    assert run(["qa", *flags, "--limit=3", "--seed=5", "--out=~/qa"]) == 0
    assert (
        "3 of 4 questions, spread evenly over the categories with seed 5" in capsys.readouterr().out
    )
    assert len(lines(tmp_path / "qa/items.jsonl")) == 3
    assert run(["qa", *flags, "--limit=2", "--seed=5", "--out=~/qa"]) == 2
    assert "limit was 3, now 2" in capsys.readouterr().err
    assert run(["strata", *flags, "--ages=0", "--out=~/strata"]) == 0
    assert json.loads((tmp_path / "strata/results.json").read_text())["initial_accuracy"] == 0.5
    assert run(["report", "~/qa", "~/strata", "--out=~/both.html"]) == 0
    assert "QA and STRATA" in (tmp_path / "both.html").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("qa --model=m --out=o", "give --dataset=babi|"),
        ("qa --model=m --out=o --dataset=locomo --lengths=4k", "no choice of lengths"),
        ("qa --model=m --out=o --dataset=babilong --lengths=2k", "download http"),
        ("strata --model=m --out=o --dataset=babilong", "serve only `qa`"),
        ("strata --model=m --out=o --dataset=locomo --facts=3", "--facts shapes generated"),
        ("strata --model=m --out=o --limit=3", "only with --dataset"),
        ("report x --out=o.png --mteb=m.csv", "--mteb needs a page"),
    ],
)
def test_mistakes_are_named_before_any_model_loads(data, monkeypatch, capsys, line, message):
    monkeypatch.chdir(data)
    monkeypatch.setattr("jaxmem.cli.evaluation._readers", lambda *_: pytest.fail("loaded"))
    assert run(line.split()) == 2
    assert message in capsys.readouterr().err
