"""Asks a trained finder about held-out streams, in a real state that evicts.

A probe is right if the sentence with the answer is among the first few that are recalled. The
reader takes no part. One sentence is one update.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from jaxmem.backbone import Backbone
from jaxmem.study.config import Study
from jaxmem.study.probes.held_out import held_out_streams
from jaxmem.study.probes.scores import Timeline
from jaxmem.train.episodic.questions import annotated

RECALLED = 3


class EpisodicProbes:
    def __init__(self, study: Study, backbone: Backbone, split: str, seed: int) -> None:
        streams = held_out_streams(study, split, seed, lambda sources, x: sources.datasets[x])
        self._streams, self.timelines = [], []
        for stream in streams.values():
            entries, questions, _ = annotated(stream, backbone.tokenizer)
            texts = [entry.tokens.text for entry in entries[: study.design.chunks]]
            questions = [x for x in questions if x.spans and x.evidence[-1] < len(texts)]
            natural = {f.question for each in stream.chunks for f in each.facts if not f.subject}
            self._streams.append((texts, [(x.text, texts[x.evidence[-1]]) for x in questions]))
            self.timelines.append(
                Timeline(
                    born=np.array([x.evidence[-1] + 1 for x in questions], int),
                    last=np.full(len(questions), len(texts)),
                    replaces=np.full(len(questions), -1),
                    natural=np.array([x.text in natural for x in questions], bool),
                    updates=len(texts),
                )
            )

    def answered(
        self, config: Any, memory: Any, times: Sequence[Int[np.ndarray, "A F"]]
    ) -> list[Bool[np.ndarray, "A F"]]:
        marks = []
        for (texts, questions), when in zip(self._streams, times, strict=True):
            state, right = memory.empty(), np.zeros(when.shape, bool)
            for time, text in enumerate(texts, 1):
                state = memory.feed(state, [text])
                for row, fact in np.argwhere(when == time):
                    question, sentence = questions[fact]
                    recalled = memory.recall(state, question, RECALLED)
                    right[row, fact] = any(each.text == sentence for each in recalled)
            marks.append(right)
        return marks
