"""The associative memory, as the trainer takes it."""

import jax
import numpy as np

from jaxmem.errors import InputError
from jaxmem.files import user_path
from jaxmem.memory import AssociativeMemory
from jaxmem.memory.associative.network import Network, abstract_network, initial_network
from jaxmem.ops.rule import takes_params
from jaxmem.sharding import to_host
from jaxmem.train.associative.config import AssociativePhase, AssociativeTrainingConfig
from jaxmem.train.associative.examples.coverage import report_coverage
from jaxmem.train.associative.examples.mixture import Mixture
from jaxmem.train.associative.features import Frozen, loader
from jaxmem.train.associative.footprint import cache_bytes, footprint
from jaxmem.train.associative.objective import AssociativeObjective
from jaxmem.train.associative.teacher import Teacher, fetch_teacher
from jaxmem.train.config import PHASES, SourceConfig
from jaxmem.train.inputs import feeding
from jaxmem.train.task import Batches, Task

_BASIS_SAMPLE = AssociativePhase(streams=8, rows=8, chunks=64)


class AssociativeTask(Task[AssociativeTrainingConfig]):
    memory_class = AssociativeMemory
    parts = dict.fromkeys(PHASES, "learned")
    footprint = staticmethod(footprint)

    def check(self) -> None:
        config = self.config
        config.memory.make_rule()  # It refuses a state that is too small.
        if config.loss.needs_teacher and jax.process_count() > 1:
            raise InputError(f"the arm {config.loss.arm} runs in one process only")
        if config.loss.teacher:
            fetch_teacher(config.loss.teacher, self.backbone)
        for name in config.phases if self.sources.datasets else ():
            report_coverage(name, Mixture.of(name, config, self.backbone, self.sources))

    def abstract_network(self) -> Network:
        return abstract_network(self.config.memory, self.backbone.config.hidden_size)

    def new_network(self) -> Network:
        # The basis comes from the first source alone, so that adding another keeps cached features.
        sources, backbone = self.config.data.sources[:1], self.backbone
        if sources[0].name == "file":  # It may have too few different words to measure a basis on.
            sources = (SourceConfig(weight=sources[0].weight), *sources)
        config = self.config.replace(data={"sources": sources})
        mixture = Mixture(config, _BASIS_SAMPLE, 0, backbone, self.sources)
        taps = jax.jit(
            lambda decoder, ids, segments: decoder.taps(
                ids, segments > 0, config.memory.taps, segments=segments
            )
        )
        tapped = [
            to_host(taps(backbone.decoder, *rows))[rows.segments > 0]
            for example in mixture
            for rows in (example.chunks, example.prompts)
        ]
        return initial_network(config.memory, backbone, np.concatenate(tapped), config.seed)

    def adopted(self, network: Network) -> Network:
        """The rule starts afresh, unless it can go on from the parameters that came with it."""
        if not takes_params(rule := self.config.memory.make_rule(), network.learned.rule_params):
            network.learned.start_rule(rule, jax.random.key(self.config.seed))
        return network

    def objective(self, phase: str) -> AssociativeObjective:
        return AssociativeObjective.of(phase, self.config)

    def inputs(self, phase: str, network: Network, steps: range) -> tuple[Frozen, Batches]:
        config, backbone, objective = self.config, self.backbone, self.objective(phase)
        # One of several processes cannot run the backbone alone, to fill a cache.
        cached = jax.process_count() == 1 and cache_bytes(config, objective, backbone.config)
        folder = user_path(config.data.feature_cache or self.scratch) if cached else None
        teacher = None
        if objective.through_head and config.loss.needs_teacher:
            teacher = Teacher(config.loss.teacher, backbone, folder)
        frozen = Frozen.of(backbone.decoder, network, objective.through_head)
        mixture = Mixture.of(phase, config, backbone, self.sources)
        workers = 0 if jax.default_backend() == "cpu" else feeding.spare_cores()
        return frozen, mixture.batches(steps, workers, loader(backbone, frozen, folder, teacher))
