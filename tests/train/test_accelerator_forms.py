"""The commands give the CPU's results when they run the forms that accelerators take."""

import contextlib

import jax
import numpy as np
import pytest

from jaxmem.cli.main import run
from jaxmem.memory import storage
from jaxmem.ops.platforms import accelerator_forms
from jaxmem.train.workdir import read_metrics
from tests.tiny_training import tiny_flags

NOTES = " ".join(f"Box {n % 7} holds {n * n} nails." for n in range(40))


@contextlib.contextmanager
def forced():
    with accelerator_forms(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(jax.lax, "platform_dependent", None)  # No choice is left to the platform.
        yield


@pytest.mark.slow
@pytest.mark.parametrize("memory", ["rule=delta", "rule=slots state_bytes=65536"])
def test_training_and_writing_agree(tiny_model, tiny_memory, tmp_path, memory):
    settings = [f"init_from={tiny_memory}", "warmup.steps=0", "train.steps=2", "save_every=1"]
    flags = [f"--config.{x}" for x in [*settings, *(f"memory.{x}" for x in memory.split())]]
    (notes := tmp_path / "notes.txt").write_text(NOTES)

    def results(name):
        workdir, state = tmp_path / name, tmp_path / f"{name}.state"
        assert run(["train", *tiny_flags(tiny_model), *flags, f"--workdir={workdir}"]) == 0
        assert run(["write", f"--memory={tmp_path / 'cpu'}", f"--state={state}", str(notes)]) == 0
        names = ("loss", "lm", "absorption", "retention", "gradient_norm")
        metrics = [row[name] for row in read_metrics(workdir) for name in names]
        return metrics, storage.load(state, "state")[0]

    metrics, state = results("cpu")
    with forced():
        forced_metrics, forced_state = results("accelerator")
    assert forced_metrics == pytest.approx(metrics, rel=1e-3, abs=1e-4)
    assert any(array.any() for array in state.values())
    for name, array in state.items():
        np.testing.assert_allclose(
            np.float32(forced_state[name]), np.float32(array), atol=1e-3, err_msg=name
        )
