import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem import InputError
from jaxmem.data import Chunk, Fact
from jaxmem.data.synthetic.fact_lists import fact_list
from jaxmem.evaluate import Reply, run_srrm
from jaxmem.evaluate.runs import load_run
from jaxmem.evaluate.srrm import run as srrm
from jaxmem.evaluate.srrm.reconstruction import score_reconstruction
from tests.evaluate.oracles import LastChunks, Perfect, RecitesHalf

PAIRS = [("Ada Roth", "Oslo"), ("Ben Sato", "Lima"), ("Cy Diaz", "St. Ives"), ("Di Hale", "Perth")]
CHUNKS = [Chunk(f"{s} lives in {v}.", (Fact(f"Where is {s}?", v, subject=s),)) for s, v in PAIRS]


def outcomes(text):
    return "".join(outcome[0] for outcome in score_reconstruction(CHUNKS, text).outcomes)


@given(
    pairs=st.permutations(PAIRS),
    form=st.sampled_from(
        [
            "{s} lives in {v}.",
            "{n}. {s} resides in {v}",
            "- **{s}**: {v}",
            "{v} is home to {s}",
            "{s}, as you said, is a resident of {v}",
            "| {s} | {v} |",
            "{n}) {s}\n   - Home: {v}",
            "Where does {s} live? {v}.",
        ]
    ),
    separator=st.sampled_from(["\n", "\n\n", "; "]),
    case=st.sampled_from([str, str.upper, str.lower]),
)
def test_any_order_layout_and_wording_is_accepted(pairs, form, separator, case):
    lines = [form.format(n=n, s=s, v=v) for n, (s, v) in enumerate(pairs, 1)]
    text = case("Sure! Here they are:\n" + separator.join(lines) + "\nI hope this helps!")
    scores = score_reconstruction(CHUNKS, text)
    assert scores.outcomes == ["restated"] * 4
    assert (scores.statements, scores.repeated, scores.invented) == (4, 0, 0)


def test_one_long_sentence_is_accepted():
    assert outcomes("Ada Roth is in Oslo, Lima has Ben Sato and Di Hale is in Perth.") == "rror"
    assert outcomes("Ada Roth is in Oslo, Ben Sato is in Narnia, Di Hale is in Perth.") == "roor"


@pytest.mark.parametrize("separator", [" ", ", ", "\n", ". "])
@pytest.mark.parametrize("turn", range(4))
def test_listing_every_name_and_value_earns_nothing(separator, turn):
    subjects, values = zip(*PAIRS, strict=True)
    values = values[turn:] + values[:turn]
    everything = [f"{s} lives in {v}" for s in subjects for v in values]
    each_with_all = [separator.join((s, *values)) for s in subjects]
    for parts in (subjects + values, values + subjects, everything, each_with_all):
        assert "r" not in outcomes(separator.join(parts))


def test_each_kind_of_error_is_counted():
    text = """Ada Roth lives in Oslo.
        Ben Sato lives in Oslo.
        Ada Roth lives in Oslo.
        Cy Diaz lives in Narnia.
        Zed Nemo lives in Perth.
        Di Hale does not live in Perth.
        Ben Sa"""
    scores = score_reconstruction(CHUNKS, text, truncated=True)
    assert scores.outcomes == ["restated", "confused", "omitted", "omitted"]
    assert (scores.statements, scores.repeated, scores.invented) == (5, 1, 2)


@pytest.mark.parametrize("seed", range(6))
def test_a_generated_list_restates_itself(seed):
    chunks = fact_list(100, seed)
    for separator in ("\n", " "):
        scores = score_reconstruction(chunks, separator.join(chunk.text for chunk in chunks))
        assert scores.outcomes == ["restated"] * 100
        assert (scores.statements, scores.invented) == (100, 0)


@given(st.text())
def test_any_text_can_be_scored(text):
    assert len(outcomes(text)) == 4


@pytest.fixture
def informed(monkeypatch):
    """Makes an oracle that is told of each list as it is generated."""

    def make(reader_class, *arguments):
        reader = reader_class([], *arguments)

        def telling(count, seed):
            chunks = fact_list(count, seed)
            reader.facts |= {chunk.text: chunk.facts for chunk in chunks}
            return chunks

        monkeypatch.setattr(srrm, "fact_list", telling)
        return reader

    return make


def scores(row):
    return row["retrieval"], row["reconstruction"], row["mpr"]


def test_a_perfect_reader(informed, tmp_path):
    results = run_srrm(informed(Perfect), tmp_path, trials=2)
    assert [row["facts"] for row in results["loads"]] == [10, 20, 50, 100]
    assert {scores(row) for row in (results, *results["loads"])} == {(1, 1, 1)}
    assert (results["questions"], results["reconstructions"]) == (360, 8)


def test_a_reader_that_recites_half(informed, tmp_path):
    results = run_srrm(informed(RecitesHalf), tmp_path, loads=[10, 20], questions=5)
    for row in (results, *results["loads"]):
        assert scores(row) == (1, 0.5, 0.5)
        assert (row["omission_rate"], row["confusion_rate"], row["invention_rate"]) == (0.5, 0, 0)
        assert row["mpr_interval"][0] < 0.5 < row["mpr_interval"][1]
    assert results["questions"] == 40


def test_loads_count_equally_overall(informed, tmp_path):
    results = run_srrm(informed(LastChunks, 10), tmp_path, loads=[10, 20], trials=1)
    assert [scores(row) for row in results["loads"]] == [(1, 1, 1), (0.5, 0.5, 1)]
    assert scores(results) == (0.75, 0.75, 1)


def test_the_allowance_grows_and_hitting_it_is_marked(informed, tmp_path):
    reader = informed(Perfect)
    reader.look_up = lambda state, question: "no idea"
    reader.recite = lambda states, _, limit: [Reply("so", limit, truncated=True)] * len(states)
    results = run_srrm(reader, tmp_path, loads=[10, 20], trials=1, tokens_per_fact=10)
    assert [(row["tokens"], row["truncated"]) for row in results["loads"]] == [(132, 1), (232, 1)]
    assert scores(results) == (0, 0, None)


def test_an_interrupted_run_resumes(informed, tmp_path):
    whole = run_srrm(informed(RecitesHalf), tmp_path / "whole", loads=[10, 20], trials=2)
    run_srrm(informed(RecitesHalf), tmp_path / "cut", loads=[10, 20], trials=2)
    items = tmp_path / "cut" / "items.jsonl"
    items.write_text("".join(items.read_text().splitlines(keepends=True)[:27]))
    reader = informed(RecitesHalf)
    resumed = run_srrm(reader, tmp_path / "cut", loads=[10, 20], trials=2)
    assert reader.batches == [15, 20]
    assert (scores(resumed), resumed["mpr_interval"]) == (scores(whole), whole["mpr_interval"])
    ids = [[item["id"] for item in load_run(tmp_path / name).items()] for name in ("cut", "whole")]
    assert ids[0] == ids[1]
    with pytest.raises(InputError, match="seed was 0, now 1"):
        run_srrm(reader, tmp_path / "cut", loads=[10, 20], trials=2, seed=1)


@pytest.mark.parametrize(
    "options", [{"loads": []}, {"loads": [0]}, {"trials": 0}, {"questions": 0}]
)
def test_bad_settings_are_refused(tmp_path, options):
    with pytest.raises(InputError, match="at least 1"):
        run_srrm(Perfect([]), tmp_path, **options)
