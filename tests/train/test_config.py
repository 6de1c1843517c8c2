import dataclasses
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem import InputError, settings
from jaxmem.train.config import TrainingConfig, load_config


@pytest.mark.parametrize("name", ["smoke", "demo", "smollm2-135m"])
def test_shipped_configs_survive_json(name):
    config = load_config(name)
    assert config.train.steps > 0
    assert (
        settings.build(TrainingConfig, json.loads(json.dumps(dataclasses.asdict(config)))) == config
    )


def test_overrides_take_the_field_s_type():
    config = load_config("smoke", ["train.steps=7", "loss.margin=1", "memory.taps=(2, 5)"])
    assert (config.train.steps, config.loss.margin, config.memory.taps) == (7, 1.0, (2, 5))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.stesp=1", "'train.stesp'; did you mean 'train.steps'"),
        ("memory.state_bytes=-4", "memory.state_bytes must be at least 1"),
        ("train.steps=1.5", "train.steps must be a whole number"),
        ("train.learning_rate=nan", "finite"),
        ("train.steps", "--config.train.steps=VALUE"),
        ("train=3", "train is a group"),
        ("save_every.x=3", "save_every is not a group"),
        ("memory.rule=detla", "did you mean 'delta'"),
        ("memory.read_layers=2", "deepest tap"),
        ("data.sources.0.name=locomo", "source for training 'locomo'"),
        ("data.sources.0.weight=0", "weight must be above 0"),
        ("data.sources.0.path=x", "takes only a weight"),
        ("data.sources.5.name=babi", "there is no group 5"),
        ("data.kinds=cloze", "needs data.prose"),
    ],
)
def test_mistakes_are_named(override, message):
    with pytest.raises(InputError, match=message):
        load_config("smoke", [override])


def test_a_file_saved_on_windows(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_bytes("[train]\r\nsteps = 3\r\n".encode("utf-8-sig"))
    assert load_config(str(path)).train.steps == 3
    path.write_text("")
    with pytest.raises(InputError, match="has no settings"):
        load_config(str(path))
    path.write_text("[train\n")
    with pytest.raises(InputError, match=r"mine\.toml is not valid TOML.*line 1"):
        load_config(str(path))


@given(
    st.sampled_from(sorted(settings.flatten(dataclasses.asdict(TrainingConfig())))),
    st.text("0123456789-.,e() abc", max_size=6),
)
def test_any_override_is_taken_or_refused_by_name(key, value):
    try:
        config = load_config("smoke", [f"{key}={value}"])
    except InputError as error:
        assert key.split(".")[0] in str(error)
    else:
        before = settings.flatten(dataclasses.asdict(load_config("smoke")))
        after = settings.flatten(dataclasses.asdict(config))
        assert {name for name in after if after[name] != before[name]} <= {key}
