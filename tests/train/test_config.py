import dataclasses
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmem import InputError, settings
from jaxmem.train import load_config
from jaxmem.train.associative.config import AssociativeTrainingConfig
from jaxmem.train.config import SourceConfig
from jaxmem.train.kinds import build_config


@pytest.mark.parametrize("name", ["smoke", "demo", "associative", "smollm2-135m", "episodic"])
def test_shipped_configs_survive_json(name):
    config = load_config(name)
    assert config.train.steps > 0
    assert build_config(json.loads(json.dumps(dataclasses.asdict(config)))) == config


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
        ("data.plain=1.5", "data.plain must be at most 1, but is 1.5"),
        ("data.reuse=0", "data.reuse must be at least 1"),
        ("warmup.backprop_chunks=4", "has no effect on an associative memory"),
        ("calibration=5", "unknown config key 'calibration'"),
        ("kind=episodic", "unknown config key 'kind'"),
    ],
)
def test_mistakes_are_named(override, message):
    with pytest.raises(InputError, match=message):
        load_config("smoke", [override])


def test_an_episodic_config_refuses_each_setting_that_only_the_other_kind_has():
    own, other = (
        settings.flatten(dataclasses.asdict(load_config(x))) for x in ("episodic", "smoke")
    )
    foreign = {key for key in other.keys() - own.keys() if not key.startswith("memory.")}
    assert {"loss.lm", "loss.teacher", "train.rows", "warmup.dropout"} < foreign
    for key in foreign:
        with pytest.raises(InputError, match=f"{key} has no effect on an episodic memory"):
            load_config("episodic", [f"{key}={other[key]}"])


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
    st.sampled_from(sorted(settings.flatten(dataclasses.asdict(AssociativeTrainingConfig())))),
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


def test_a_config_extends_files_beside_it_and_shipped_ones(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "smollm2-135m"\n[train]\nsteps = 3\nrows = 5')
    (tmp_path / "runs").mkdir()
    mine = tmp_path / "runs" / "mine.toml"
    mine.write_text('extends = "../base.toml"\n[train]\nrows = 6\n[[data.sources]]\nname = "babi"')
    config, shipped = load_config(str(mine), ["train.batch=2"]), load_config("smollm2-135m")
    assert config.train == dataclasses.replace(shipped.train, steps=3, rows=6, batch=2)
    assert config.data == dataclasses.replace(shipped.data, sources=(SourceConfig("babi"),))
    assert config.memory == shipped.memory


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "mine.toml"', r"circle: \S*mine.toml -> \S*mine.toml"),
        ('extends = "smok"', "mine.toml extends an unknown config .* did you mean 'smoke'"),
        ('extends = ["smoke", "demo"]', "one config's name or file"),
        ('[train]\nextends = "smoke"', r"from \[train\] to the top"),
    ],
)
def test_a_bad_extends_is_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_config(str(tmp_path / "mine.toml"))


@pytest.mark.parametrize(
    ("size", "taps", "read_layers"),
    [("0.5b", (4, 8), (16, 20)), ("1.5b", (5, 9), (19, 24)), ("3b", (6, 12), (24, 30))],
)
def test_the_qwen_configs_differ_only_in_the_backbone_and_the_batches(size, taps, read_layers):
    gpu, tpu = (load_config(f"qwen2.5-{size}-{where}") for where in ("gpu", "tpu"))
    assert gpu.memory.backbone == f"Qwen/Qwen2.5-{size.upper()}-Instruct"
    assert (gpu.memory.taps, gpu.memory.read_layers) == (taps, read_layers)
    assert tpu == dataclasses.replace(
        gpu,
        warmup=dataclasses.replace(gpu.warmup, steps=500, batch=32),
        train=dataclasses.replace(gpu.train, steps=100, batch=32),
        shard_weights=size == "3b",
    )
