"""Asks a trained finder about held-out streams, in a real state that evicts.

A probe is right if the sentence with the answer is among the first few that are recalled. The
reader takes no part. One sentence is one update.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Int

from jaxmem.backbone import Backbone
from jaxmem.data import Stream
from jaxmem.memory import EpisodicMemory
from jaxmem.study.probes.associative import Timeline
from jaxmem.train.config import TrainingConfig
from jaxmem.train.episodic.questions import taught

RECALLED = 3


class EpisodicProbes:
    """Streams, each cut to so many sentences."""

    def __init__(self, streams: Mapping[int, Stream], backbone: Backbone, *, chunks: int) -> None:
        self._backbone, self._papers, self.timelines = backbone, [], []
        for stream in streams.values():
            entries, questions, _ = taught(stream, backbone.tokenizer)
            texts = [entry.tokens.text for entry in entries[:chunks]]
            questions = [x for x in questions if x.spans and x.evidence[-1] < len(texts)]
            natural = {f.question for each in stream.chunks for f in each.facts if not f.subject}
            self._papers.append((texts, [(x.question, texts[x.evidence[-1]]) for x in questions]))
            self.timelines.append(
                Timeline(
                    born=np.array([x.evidence[-1] + 1 for x in questions], int),
                    last=np.full(len(questions), len(texts)),
                    replaces=np.full(len(questions), -1),
                    natural=np.array([x.question in natural for x in questions], bool),
                    updates=len(texts),
                )
            )

    def mark(
        self, config: TrainingConfig, workdir: Path, times: Sequence[Int[np.ndarray, "A F"]]
    ) -> list[Bool[np.ndarray, "A F"]]:
        """As `AssociativeProbes.mark`."""
        memory, marks = EpisodicMemory.load(workdir, backbone=self._backbone), []
        for (texts, questions), when in zip(self._papers, times, strict=True):
            state, right = memory.empty(), np.zeros(when.shape, bool)
            for time, text in enumerate(texts, 1):
                state = memory.feed(state, [text])
                for row, fact in np.argwhere(when == time):
                    question, sentence = questions[fact]
                    recalled = memory.recall(state, question, RECALLED)
                    right[row, fact] = any(each.text == sentence for each in recalled)
            marks.append(right)
        return marks
