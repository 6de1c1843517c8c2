import pytest

from jaxmem import InputError
from jaxmem.evaluate.runs import load_run, open_run


def test_items_of_any_text_survive(tmp_path):
    items = [{"output": "東京\u2028\r\n\ud800"}, {"output": ""}]
    with open_run(tmp_path, "test", {"ages": (1, 2)}) as folder:
        folder.add(items)
    with open_run(tmp_path, "test", {"ages": (1, 2)}) as folder:
        assert list(folder.items()) == items


def test_a_run_goes_on_with_another_kernel_but_not_with_other_weights(tmp_path):
    def resume(**reader):
        with open_run(tmp_path, "test", {"reader": reader}):
            pass

    resume(memory={})
    resume(memory={"implementation": "xla"}, weights_digest="a")
    resume(memory={"implementation": "native"}, weights_digest="a")
    with pytest.raises(InputError, match="weights_digest was 'a', now 'b'"):
        resume(memory={}, weights_digest="b")


def test_one_writer_at_a_time(tmp_path):
    with (
        open_run(tmp_path, "test", {}),
        pytest.raises(InputError, match="another evaluation"),
        open_run(tmp_path, "test", {}, overwrite=True),
    ):
        pass


def test_files_from_elsewhere_are_kept(tmp_path):
    for name in ("results.json", "notes.txt"):
        (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="from something else"), open_run(tmp_path, "test", {}):
        pass
    assert (tmp_path / "results.json").read_text() == "mine"
    with open_run(tmp_path, "test", {}, overwrite=True):
        assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "not written by a jaxmem evaluation"),
        ('{"format_version": 2, "protocol": "strata", "settings": {}}', "upgrade jaxmem"),
    ],
)
def test_unreadable_results_are_named(tmp_path, content, message):
    (tmp_path / "results.json").write_text(content)
    with pytest.raises(InputError, match=message):
        load_run(tmp_path)


def test_a_damaged_item_is_named_by_line(tmp_path):
    with open_run(tmp_path, "test", {}) as folder:
        (tmp_path / "items.jsonl").write_text("{}\n{oops\n{}\n")
        with pytest.raises(InputError, match="line 2"):
            list(folder.items())
