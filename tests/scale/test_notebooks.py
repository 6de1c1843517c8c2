"""The Colab notebooks, in a real kernel, with small settings."""

import json
import sys
from pathlib import Path
from unittest import mock

import pytest

from tests.tiny_training import SHAPE

ROOT = Path(__file__).parents[2]


def execute(name, folder, **settings):
    """The outputs of all its cells."""
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(ROOT / "colab" / f"{name}.ipynb", as_version=4)
    [cell] = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    for key, value in (settings | {"SOURCE": str(ROOT)}).items():
        assert key in cell.source
        cell.source += f"\n{key} = {value!r}"
    nbclient.execute(notebook, cwd=folder, timeout=600)
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


@pytest.mark.real
def test_write_and_ask(tmp_path):
    printed = "".join(output.get("text", "") for output in execute("write_and_ask", tmp_path))
    for line in ("Bridge? Ilse Warnock", "From sample.txt: The Harrowgate", "Saved: Ilse Warnock"):
        assert line in printed
    assert "From vectors: Ilse Warnock" in printed


@pytest.mark.slow
def test_write_and_ask_takes_a_file(episodic_folder, tiny_memory, tmp_path):
    (tmp_path / "mine.txt").write_text("Zoë rows. Bo sings. Cy paints.", encoding="utf-16")
    memories = {"MEMORY": episodic_folder, "VECTORS": tiny_memory}
    outputs = execute("write_and_ask", tmp_path, FILE="mine.txt", **memories)
    printed = "".join(output.get("text", "") for output in outputs)
    assert "holds 3 sentences" in printed and "Forgotten: unknown" in printed


@pytest.mark.slow
def test_train_with_gmr(tiny_model, tmp_path):
    small = {"CONFIG": "smoke", "OVERRIDES": SHAPE, "AGES": [0, 1], "STREAMS": 1, "FACTS": 4}
    outputs = execute("train_with_gmr", tmp_path, MODEL=tiny_model, **small)
    assert "image/png" in outputs[-1].data


@pytest.mark.slow
def test_srrm_and_speed(tiny_model, tmp_path):
    flags = ["--sections=rules", "--scale=0.01", "--runs=1"]
    small = {"LOADS": [4], "TRIALS": 1, "SPEED_FLAGS": flags}
    outputs = execute("srrm_and_speed", tmp_path, MODEL=tiny_model, **small)
    srrm, speed, plot = (output.data for output in outputs if "data" in output)
    assert "MPR" in srrm["text/markdown"]
    assert "updates/s" in speed["text/markdown"]
    assert "image/png" in plot


@pytest.mark.parametrize("extra", ["[cuda]", "[tpu]", ""])
@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("colab/*.ipynb")))
def test_colab_gets_its_runtimes_extra_and_one_restart(name, extra):
    cells = json.loads((ROOT / "colab" / f"{name}.ipynb").read_text())["cells"]
    [install] = (text for cell in cells if "pip" in (text := "".join(cell["source"])))
    present, shell = {"libtpu": extra == "[tpu]", "jaxmem": False}, mock.Mock()
    given = {"SOURCE": str(ROOT), "get_ipython": lambda: shell}
    with (
        mock.patch.dict(sys.modules, {"google.colab": mock.Mock()}),
        mock.patch.dict("os.environ"),
        mock.patch("importlib.util.find_spec", present.get),
        mock.patch("shutil.which", return_value=extra == "[cuda]"),
        mock.patch("subprocess.run") as run,
    ):
        with pytest.raises(SystemExit, match="run all cells again"):
            exec(install, given)
        present["jaxmem"] = True
        exec(install, given)
    commands = [call.args[0][3:] for call in run.call_args_list]
    assert commands[-1] == ["install", "-q", f"{ROOT}{extra}"]
    assert [words[0] for words in commands[:-1]] == ["uninstall"] * (extra != "[cuda]")
    shell.kernel.do_shutdown.assert_called_once_with(restart=True)
