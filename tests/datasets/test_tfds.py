import subprocess
import sys

import pytest

from jaxmem.data import StreamSpec, generate_stream, open_dataset

tfds = pytest.importorskip("tensorflow_datasets")
pytest.importorskip("array_record")

from jaxmem.data.tfds import Config, to_stream  # noqa: E402


def prepared(name, options, folder, monkeypatch):
    monkeypatch.setattr("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)
    builder = tfds.builder(name, config=Config(name="small", options=options), data_dir=folder)
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    return builder.as_data_source()


def contents(streams):
    return [(stream.name, list(stream.chunks)) for stream in streams]


@pytest.mark.parametrize(
    ("name", "options", "splits"),
    [
        ("babi", {"tasks": ["qa1"], "lengths": [100]}, 3),
        ("babilong", {"tasks": ["qa1"]}, 1),
        ("fairytaleqa", {}, 3),
        ("locomo", {}, 1),
        ("longmemeval", {}, 1),
        ("friendsqa", {}, 1),
        ("molweni", {}, 2),
        ("qed", {}, 1),
    ],
)
def test_a_builder_gives_back_the_streams(data, monkeypatch, name, options, splits):
    sources = prepared(f"jaxmem_{name}", options, data / "tfds", monkeypatch)
    assert len(sources) == splits
    for split, source in sources.items():
        expected = open_dataset(name, split=split, **options)
        assert contents(map(to_stream, source)) == contents(expected)
    assert "tensorflow" not in sys.modules


def test_the_synthetic_builder(tmp_path, monkeypatch):
    options = {"streams": 2, "facts": 4, "split": "test"}
    source = prepared("jaxmem_synthetic", options, tmp_path, monkeypatch)["test"]
    expected = [generate_stream(StreamSpec(facts=4), seed) for seed in range(2)]
    assert contents(map(to_stream, source)) == contents(expected)


def test_heavy_libraries_wait_until_they_are_used():
    heavy = {"tensorflow_datasets", "nltk", "rouge_score", "jax"}
    script = f"import sys, jaxmem.data, jaxmem.evaluate; sys.exit(bool({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
