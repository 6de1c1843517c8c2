"""Records transformers' logits for two tiny checkpoints, so that parity is tested without PyTorch.

usage: python -m tests.backbone.record_logits     (needs the `peers` extra)
"""

import json
import tempfile
from pathlib import Path

import numpy as np

from tests.tiny import write_tiny_qwen

RECORDED = Path(__file__).with_name("recorded_logits.json")
CASES = {"tied": {}, "untied": {"seed": 1, "tie_word_embeddings": False}}
SAMPLE = np.s_[::23, ::41]  # Of [real tokens, vocabulary].


def padded_batch(vocab_size=512, length=300):
    """A full row that passes position 256, one padded on the left and one on the right."""
    ids = np.random.RandomState(0).randint(vocab_size, size=(3, length))
    mask = np.ones(ids.shape, bool)
    mask[1, : length // 10] = mask[2, length // 2 :] = False
    return ids, mask


def peer_model(folder):
    import torch
    import transformers

    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values()), report
    return model.requires_grad_(False)


def peer_logits(model, ids, mask):
    """The logits at real tokens. Each row runs alone, so the peer never sees padding."""
    import torch

    rows = [torch.tensor(row[keep][None]) for row, keep in zip(ids, mask, strict=True)]
    return np.concatenate([model(row).logits[0].numpy() for row in rows])


def main():
    import transformers

    recorded = {"transformers": transformers.__version__}
    for name, options in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            logits = peer_logits(peer_model(write_tiny_qwen(folder, **options)), *padded_batch())
        recorded[name] = logits[SAMPLE].astype(float).round(5).tolist()
    RECORDED.write_text(json.dumps(recorded) + "\n")


if __name__ == "__main__":
    main()
