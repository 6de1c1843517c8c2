"""jaxmem train --config=CONFIG [--config.any.field=VALUE] [--data=FILE] --workdir=DIR

Trains a memory and exports it to DIR/memory. The same command resumes a run that was stopped.
--data and --dataset take the place of the config's data.sources. DIR may be gs://BUCKET/FOLDER.
"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from absl import flags

from jaxmem.buckets import Bucket, is_bucket
from jaxmem.cli.arguments import Definer, check_config_flags, config_overrides, define_config_flags
from jaxmem.errors import InputError
from jaxmem.files import user_path

if TYPE_CHECKING:
    from jaxmem.train.config import TrainingConfig


def define_flags(define: Definer) -> None:
    define_config_flags(define)
    define.text("data", help="A JSON Lines, CSV or TSV file to train on, or a --dataset's path.")
    define.text("dataset", help="babi, fairytaleqa or squad: its train split.")
    define.switch("profile", default=False, help="Save a trace of a few steps in DIR/profile.")
    define.switch(
        "distributed", default=False, help="Join the other hosts of a Slurm job or TPU slice."
    )
    define.text("coordinator", help="HOST:PORT of process 0, on any other cluster.")
    define.count("processes", help="With --coordinator: how many.")
    define.count("process", lower_bound=0, help="With --coordinator: this one's number.")


def run(values: flags.FlagValues, arguments: Sequence[str]) -> None:
    check_config_flags(values)

    from jaxmem.train import load_config

    overrides = config_overrides(arguments)
    config = load_config(values.config, overrides)
    if values.data is not None or values.dataset is not None:
        if any(override.startswith("data.sources") for override in overrides):
            raise InputError("--data and --dataset replace data.sources; to mix, use that alone")
        config = _trained_on(config, values.dataset, values.data)
    if values.dry_run:
        print(describe_plan(config, values.devices, values.device_gib))
        return
    _join_cluster(values)

    from jaxmem.train.loop import train

    train(config, values.workdir, profile=values.profile)
    workdir = values.workdir
    print(f"{Bucket(workdir).url}/memory" if is_bucket(workdir) else user_path(workdir) / "memory")


def _trained_on(
    config: "TrainingConfig", dataset: str | None, data: str | None
) -> "TrainingConfig":
    from jaxmem.train.config import SourceConfig

    if data == "synthetic" and dataset is None:
        source = SourceConfig()
    elif data is not None and not (data and user_path(data).exists()):
        raise InputError(f"--data={data} does not exist")
    else:
        # Absolute, so that the run can be resumed from another folder.
        path = str(user_path(data).resolve()) if data else ""
        source = SourceConfig("file" if dataset is None else dataset, path=path)
    # An episodic config's prose belongs to its mixture, which this replaces.
    prose = () if config.kind == "episodic" else config.data.prose
    return config.replace(data={"sources": (source,), "prose": prose})


def describe_plan(config: "TrainingConfig", devices: int | None, device_gib: float | None) -> str:
    import jax

    from jaxmem.report.tables import Table, byte_size
    from jaxmem.train.planning import advice, plan

    available = devices or jax.device_count()
    planned = plan(config, available)
    needs = planned.needs
    # A plan for other devices cannot go by these, and a CPU reports no limit.
    stats = None if devices else jax.local_devices()[0].memory_stats()
    room = int(device_gib * 2**30) if device_gib else (stats or {}).get("bytes_limit")
    memory = {
        "backbone": planned.weight_bytes,
        "weights, gradients, optimiser": planned.optimiser_bytes,
        "activations": needs.activation_bytes,
    }
    rows = [
        ["Backbone parameters, frozen", f"{planned.backbone_parameters:,}"],
        ["Memory parameters, trained", f"{needs.trained_parameters:,}"],
        ["State bytes", f"{needs.state_bytes:,}"],
        ["Devices used", str(planned.devices)],
        ["Estimated memory per device", byte_size(planned.device_bytes)],
        *([f"... {name}", byte_size(size)] for name, size in memory.items()),
        ["Feature cache on disk, with one process", byte_size(needs.cache_bytes)],
    ]
    table = Table([config.memory.backbone, config.dtype], rows)
    return "\n\n".join([str(table), *advice(config, available, room)])


def _join_cluster(values: flags.FlagValues) -> None:
    import jax

    # JAX would catch SIGTERM, and a run that is still starting would never hear of it.
    jax.config.update("jax_enable_preemption_service", False)
    given = [value is not None for value in (values.coordinator, values.processes, values.process)]
    if all(given):
        if values.process >= values.processes:
            raise InputError(f"--process counts from 0, so it must be below {values.processes}")
        jax.distributed.initialize(
            values.coordinator,
            values.processes,
            values.process,
            cluster_detection_method="deactivate",
            coordinator_bind_address=values.coordinator,
        )
    elif any(given):
        raise InputError("--coordinator, --processes and --process go together")
    elif values.distributed:
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise InputError(f"found no cluster to join; use --coordinator ({error})") from error
    # Only process 0 fills the cache, and on CPUs its cached step can deadlock with a fresh one.
    if jax.distributed.is_initialized() and "JAX_ENABLE_COMPILATION_CACHE" not in os.environ:
        jax.config.update("jax_enable_compilation_cache", False)
