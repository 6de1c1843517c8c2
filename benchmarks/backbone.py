"""Times the backbone beside transformers on PyTorch, in float32 on the same weights.

usage: python -m benchmarks.backbone [MODEL]     (needs the `peers` extra)
"""

import sys
from collections.abc import Callable

import numpy as np
import torch
import transformers

from benchmarks.timing import markdown_table, time_alternating
from jaxmem.backbone import Backbone, load_backbone

NEW_TOKENS, RUNS = 32, 3


def compare(
    name: str, tokens: int, ours: Callable[[], object], theirs: Callable[[], object]
) -> list[str]:
    timings = time_alternating({"ours": ours, "theirs": theirs}, RUNS)
    return [name, *(f"{tokens / timing.median:.0f}" for timing in timings.values())]


def prefill(backbone: Backbone, peer: transformers.PreTrainedModel, length: int) -> list[str]:
    ids = np.random.default_rng(0).integers(backbone.tokenizer.size, size=length).tolist()
    return compare(
        f"Prefill of {length} tokens",
        length,
        lambda: backbone.prefill(ids).cache,
        lambda: peer.model(torch.tensor([ids]), use_cache=True),
    )


def decode(backbone: Backbone, peer: transformers.PreTrainedModel, batch: int) -> list[str]:
    prompts = [backbone.tokenizer.encode("Once upon a time there was a")] * batch
    ids = torch.tensor(prompts)
    tokenless = list(range(backbone.tokenizer.size, backbone.config.vocab_size))

    def theirs() -> torch.Tensor:
        options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "repetition_penalty": 1.0}
        output = peer.generate(
            ids, attention_mask=torch.ones_like(ids), suppress_tokens=tokenless or None, **options
        )
        return output[:, ids.shape[1] :]

    completion = backbone.generate(prompts, NEW_TOKENS)[0]
    if not completion.truncated or completion.text != backbone.tokenizer.decode(theirs()[0]):
        sys.exit("The texts differ or ended early, so the times cannot be compared.")
    name = f"Generating {NEW_TOKENS} tokens, batch {batch}"
    return compare(name, batch * NEW_TOKENS, lambda: backbone.generate(prompts, NEW_TOKENS), theirs)


def main(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    backbone = load_backbone(model)
    peer = transformers.AutoModelForCausalLM.from_pretrained(backbone.folder, dtype=torch.float32)
    with torch.inference_mode():
        rows = [prefill(backbone, peer, length) for length in (512, 4096)]
        rows += [decode(backbone, peer, batch) for batch in (1, 16)]
    print(markdown_table(["Work", "jaxmem, tokens/s", "transformers, tokens/s"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
