import collections
import json
import math

import pytest

from jaxmem import InputError
from jaxmem.data.formats import records
from jaxmem.report.lmeb import text_blocks
from jaxmem.retrieval import run_lmeb
from jaxmem.retrieval.catalog import LMEB_DATASETS, Layout
from tests.retrieval.helpers import (
    BagOfWords,
    write_corpus,
    write_json,
    write_lines,
    write_queries,
    write_task,
)

QUERY = "scene_1_q_1"
SECOND = 1 / math.log2(3)  # The nDCG of one relevant document at rank 2.


@pytest.fixture
def score(tmp_path_factory):
    def run(data, **options):
        return run_lmeb(BagOfWords(), data, tmp_path_factory.mktemp("out"), **options)

    return run


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    """All 193 tasks. The evidence is first among the candidates, and second in the corpus."""
    root = tmp_path_factory.mktemp("LMEB")
    for dataset in LMEB_DATASETS.values():
        top = root / "eval_data" / dataset.memory_type.capitalize() / dataset.folder
        for number in range(dataset.subsets):
            corpus, queries = {
                Layout.FLAT: ("", ""),
                Layout.SHARED: ("", f"s{number}"),
                Layout.OWN: (f"s{number}", f"s{number}"),
                Layout.GROUP: (f"g{number // 3}", f"g{number // 3}/k{number % 3}"),
            }[dataset.layout]
            key = {"scene": "scene_1", "query": QUERY, None: None}[dataset.candidates]
            write_corpus(top / corpus, candidates=key and {key: ["d2", "d3"]})
            write_queries(top / queries, {QUERY: "red apple pear"}, [(QUERY, "d2", 1)])
    return root


def test_the_catalog_adds_up_as_published():
    tasks = collections.Counter()
    for dataset in LMEB_DATASETS.values():
        tasks[dataset.memory_type] += dataset.subsets
    assert len(LMEB_DATASETS) == 22
    assert tasks == {"episodic": 69, "dialogue": 42, "semantic": 15, "procedural": 67}


def test_the_whole_download_gives_both_of_lmebs_means(download, score):
    run = score(download)
    results = run.results
    assert results["complete"]
    assert results["coverage"]["lmeb_tasks"] == 193
    types = {"episodic": SECOND, "dialogue": 1, "semantic": (7 + SECOND) / 8}
    types["procedural"] = (1 + 5 * SECOND) / 6
    assert {row["name"]: row["ndcg_at_10"] for row in results["memory_types"]} == pytest.approx(
        types
    )
    assert results["lmeb_mean_dataset"]["ndcg_at_10"] == pytest.approx((14 + 8 * SECOND) / 22)
    assert results["lmeb_mean_type"]["ndcg_at_10"] == pytest.approx(sum(types.values()) / 4)
    assert "Mean (Type)" in str(text_blocks([run])[0])


def test_one_missing_task_forfeits_lmebs_means(download, score):
    folder = download / "eval_data/Procedural/MemGovern/s7"
    hidden = folder.rename(folder.with_name(".s7"))
    try:
        run = score(download)
    finally:
        hidden.rename(folder)
    assert not run.results["complete"]
    assert run.results["lmeb_mean_dataset"] is run.results["lmeb_mean_type"] is None
    text = "\n".join(map(str, text_blocks([run])))
    assert "Partial run" in text
    assert "MemGovern (47)" in text
    assert "Mean (Dataset)" not in text


@pytest.mark.parametrize(
    ("part", "tasks", "expected"),
    [
        ("Semantic/Covid-QA", ["CovidQA/Covid-QA"], 1),
        ("Semantic/SciFact", ["LMEB_SciFact/LMEB_SciFact"], SECOND),
        ("Dialogue/LoCoMo/s2", ["LoCoMo/s2"], 1),
        ("Semantic/LooGLE", ["LooGLE/s0", "LooGLE/s1"], 1),
        ("Procedural/ReMe/g1", ["ReMe/g1/k0", "ReMe/g1/k1", "ReMe/g1/k2"], SECOND),
        ("Episodic/EPBench/g4/k2", ["EPBench/g4/k2"], SECOND),
    ],
)
def test_any_part_of_each_layout(download, score, monkeypatch, part, tasks, expected):
    monkeypatch.chdir(download / "eval_data" / part)
    results = score(".").results
    assert results["coverage"]["tasks"] == tasks
    assert results["ndcg_at_10"] == pytest.approx(expected)
    assert not results["complete"]


def test_instructions_are_found_by_lmebs_keys(download, tmp_path):
    table = {
        "ReMe": {"k0": "A", "k1": "B", "k2": "C"},
        "MemGovern": {"MemGovern": "D"},
        "CovidQA": {"Covid-QA": "E"},
    }
    file, encoder = write_json(tmp_path / "instructions.json", table), BagOfWords()
    run_lmeb(encoder, download, tmp_path / "out", instructions=file, datasets=list(table))
    asked = {text for text in encoder.seen if "Instruct" in text}
    assert asked == {f"Instruct: {letter}\nQuery:red apple pear" for letter in "ABCDE"}
    with pytest.raises(InputError, match=r"instructions\.json: 'TMD' is missing"):
        run_lmeb(encoder, download, tmp_path / "other", instructions=file, datasets=["TMD"])


def test_subsets_weigh_the_same_whatever_their_size(tmp_path, score):
    write_corpus(tmp_path)
    for name, evidence in {"large": ["d1"] * 6 + ["absent"] * 2, "small": ["d1", "absent"]}.items():
        qrels = [(number, document, 1) for number, document in enumerate(evidence)]
        write_queries(tmp_path / name, dict.fromkeys(range(len(qrels)), "apple"), qrels)
    results = score(tmp_path).results
    assert results["ndcg_at_10"] == results["capped_recall_at_10"] == (0.75 + 0.5) / 2
    low, high = results["ndcg_at_10_interval"]
    assert 0 < low < results["ndcg_at_10"] < high < 1


def test_a_users_folder_takes_its_type_and_never_counts_as_lmebs(tmp_path, score):
    write_task(tmp_path / "Dialogue/Support")
    write_task(tmp_path / "Dialogue/LoCoMo")  # Flat, which LMEB's is not.
    write_task(tmp_path / "notes")
    results = score(tmp_path).results
    assert {(d["name"], d["memory_type"]) for d in results["datasets"]} == {
        ("Support", "dialogue"),
        ("LoCoMo (own)", "dialogue"),
        (tmp_path.name, "other"),
    }
    assert results["coverage"]["lmeb_tasks"] == 0


def test_unmatched_ids_are_counted_and_treated_as_lmeb_does(tmp_path, score):
    lists = {"scene_1": ["d1", "d2", "ghost"], "empty": ["ghost"], "easy": ["d4"]}
    write_corpus(tmp_path, candidates=lists)
    judged = {QUERY: "d1 d3 gone d1", "empty": "d1", "easy": "d4", "free": "d1", "unasked": "d1"}
    qrels = [(query, id_, 1) for query, ids in judged.items() for id_ in ids.split()]
    queries = dict.fromkeys([QUERY, "empty", "easy", "free", "unjudged", "irrelevant"], "apple")
    write_queries(tmp_path, queries, [*qrels, ("irrelevant", "d1", 0)])
    run = score(tmp_path)
    assert run.results["datasets"][0]["oddities"] == {
        "unknown_qrels_documents": 1,
        "unknown_qrels_queries": 1,
        "unknown_candidates": 2,
        "unjudged_queries": 1,
        "queries_without_list": 2,
        "queries_without_candidates": 1,
        "unreachable_documents": 2,
        "trivial_queries": 1,
        "repeated_ids": 1,
    }
    assert {
        item["query"]: (item["ndcg_at_10"], item["capped_recall_at_10"]) for item in run.items()
    } == {
        QUERY: (pytest.approx(1 / (1 + SECOND + 1 / 2)), 1 / 3),
        "empty": (0, 0),
        "easy": (1, 1),
        "free": (1, 1),
        "irrelevant": (0, None),
    }
    assert run.results["capped_recall_at_10"] == pytest.approx((1 / 3 + 2) / 4)
    assert "candidates missing from the corpus" in str(text_blocks([run])[-1])


def test_titles_join_texts_and_ties_go_to_the_larger_id_as_text(tmp_path):
    rows = [{"id": 9, "title": "a", "text": "b"}, {"id": 10, "_id": "x", "text": "a b "}]
    write_lines(tmp_path / "corpus.jsonl", [*rows, {"id": 8, "title": "c", "text": None}])
    write_queries(tmp_path, {1: "a"}, [(1, 10, 1)])
    [item] = run_lmeb(encoder := BagOfWords(), tmp_path, tmp_path / "out").items()
    assert list(item["top"]) == ["9", "10", "8"]
    assert sorted(encoder.seen) == ["a", "a b", "c"]


def test_age_counts_the_candidates_after_the_latest_evidence(tmp_path, score):
    days = {"a": 5, "b": 1, "c": 2, "d": 3, "e": 4, "other": 9}
    rows = [{"id": id_, "text": id_, "timestamp": f"2024-03-0{day}"} for id_, day in days.items()]
    write_corpus(tmp_path, candidates={query: list("abcde") for query in "123"})
    write_lines(tmp_path / "corpus.jsonl", rows)
    qrels = [(1, "a", 1), (2, "b", 1), (2, "c", 1), (2, "e", 0), (3, "d", 1)]
    write_queries(tmp_path, {1: "a", 2: "b c", 3: "e"}, qrels)
    run = score(tmp_path)
    assert [item["age"] for item in run.items()] == [0, 3, 2]
    ages = run.results["datasets"][0]["ages"]
    assert [(row["min_age"], row["max_age"], row["n"]) for row in ages] == [(0, 0, 1), (2, 3, 2)]
    assert ages[1]["ndcg_at_10"] == pytest.approx((1 + SECOND) / 2)
    by_line = score(tmp_path, in_order=[tmp_path.name])
    assert [item["age"] for item in by_line.items()] == [4, 2, 1]


def test_documents_without_times_have_no_ages(tmp_path, score):
    assert score(write_task(tmp_path)).results["datasets"][0]["ages"] == []


def test_a_run_cut_short_resumes_to_the_same_results(tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"
    for name in "ab":
        write_task(data / name)
    whole = run_lmeb(BagOfWords("resume"), data, out).results
    items = (out / "items.jsonl").read_text()
    (out / "items.jsonl").write_text(items[:-20])
    (out / "results.json").unlink()
    assert run_lmeb(BagOfWords("resume"), data, out).results == whole
    assert (out / "items.jsonl").read_text() == items
    (data / "a/qrels.tsv").write_text("q1\td2\t1\n")
    with pytest.raises(InputError, match=r"different run \(data_sha256"):
        run_lmeb(BagOfWords("resume"), data, out)


def test_an_encoder_without_a_fingerprint_never_inherits_results(tmp_path):
    run_lmeb(BagOfWords(), write_task(tmp_path), tmp_path / "out")
    with pytest.raises(InputError, match="overwrite"):
        run_lmeb(BagOfWords(), tmp_path, tmp_path / "out")


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("file", "line", "message"),
    [
        ("corpus.jsonl", '{"id": "d5", "text": "cut', "line 5: not valid JSON"),
        ("corpus.jsonl", '{"_id": "d5"}', "line 5: 'id' is missing"),
        ("corpus.jsonl", '{"id": 5, "timestamp": "1/2/24"}', "line 5: 'timestamp' must"),
        ("queries.jsonl", '\n{"id": "q3", "text": null}', "line 4: 'text' must hold text"),
        ("queries.jsonl", "[1]", "line 3: expected a JSON object"),
        ("qrels.tsv", "q1 d1 1", "line 3: expected a query id"),
        ("qrels.tsv", "q1\td1\t0.5", "line 3: expected a query id"),
        ("candidates.jsonl", '{"scene_id": 1, "candidate_doc_ids": "d1"}', "line 1: .* a list"),
    ],
)
def test_a_broken_line_is_named_before_any_work(
    tmp_path, monkeypatch, streamed, file, line, message
):
    if streamed:
        monkeypatch.setattr(records, "_SMALL_FILE_BYTES", 0)
    write_task(tmp_path / "a")
    with (write_task(tmp_path / "b") / file).open("a") as opened:
        opened.write(line + "\n")
    with pytest.raises(InputError, match=f"b/{file}, {message}"):
        run_lmeb(encoder := BagOfWords(), tmp_path, tmp_path / "out")
    assert not encoder.seen
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_and_a_header_row(tmp_path, score, encoding):
    qrels = write_task(tmp_path) / "qrels.tsv"
    qrels.write_text('query-id\tcorpus-id\tscore\n"q1"\td1\t1.0\n\nq2\t d3\t1\t\n')
    for file in tmp_path.iterdir():
        file.write_text(file.read_text(), encoding, newline="\r\n")
    results = score(tmp_path).results
    assert (results["n"], results["ndcg_at_10"]) == (2, 1)


def test_missing_parts_are_named(tmp_path, score):
    with pytest.raises(InputError, match=r"no queries\.jsonl in or below"):
        score(tmp_path)
    with pytest.raises(InputError, match=r"candidates\.jsonl is missing, and QASPER"):
        score(write_task(tmp_path / "QASPER"))
    folder = write_task(tmp_path / "mine")
    with pytest.raises(InputError, match="did you mean 'mine'"):
        score(folder, datasets=["mien"])
    with pytest.raises(InputError, match="name its folder"):
        score(folder / "corpus.jsonl")
    (folder / "qrels.tsv").write_text("d1\tq1\t1\n")
    with pytest.raises(InputError, match="judges none of the queries"):
        score(folder)
    (folder / "corpus.jsonl").write_text(json.dumps({"id": 1, "body": "apple"}))
    with pytest.raises(InputError, match="no document with a 'title' or a 'text'"):
        score(folder)
    (folder / "corpus.jsonl").unlink()
    with pytest.raises(InputError, match=r"no corpus\.jsonl"):
        score(folder)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"body": "apple"}, {"body": "pear"}], "line 1: .* its 'body' would not"),
        ([{"text": "apple", "content": None}, {"content": ["pear"]}], "line 2: .* its 'content'"),
        ([{"text": "", "Text": "apple", "url": "a"}], "line 1: .* its 'Text', 'url'"),
    ],
)
def test_a_body_under_another_key_is_refused(tmp_path, score, rows, message):
    rows = [{"id": f"d{n}", "title": "Fruit", **row} for n, row in enumerate(rows, 1)]
    write_lines(write_task(tmp_path) / "corpus.jsonl", rows)
    with pytest.raises(InputError, match=message):
        score(tmp_path)


def test_documents_that_have_only_a_title_are_counted(tmp_path, score):
    rows = [{"id": "d1", "text": "apple", "url": "a"}, {"id": "d3", "title": "pear", "url": "b"}]
    write_lines(write_task(tmp_path) / "corpus.jsonl", rows)
    [dataset] = (run := score(tmp_path)).results["datasets"]
    assert dataset["oddities"]["documents_without_text"] == 1
    assert "by their titles alone" in str(text_blocks([run])[-1])
