"""What an episodic memory is made of."""

import dataclasses
from typing import Any

from jaxmem.backbone import DecoderConfig
from jaxmem.backbone.attention import QUERY_BLOCK
from jaxmem.errors import InputError
from jaxmem.settings import require_at_least

KIND = "episodic"
HEADS = 4


@dataclasses.dataclass(frozen=True)
class EpisodicConfig:
    """The shape of an episodic memory.

    Attributes:
        backbone: A Hugging Face name or a folder.
        state_bytes: The state has as many slots as fit in this.
        encoder: A sentence encoder, whose signs are the keys. Without one, keys are learnt.
        key_dim: The bytes of a key: an eighth of the encoder's width, if there is one.
        taps: The reader sees the residual stream after this many layers, and runs no further.
        plain_layers: How many layers at the bottom have no adapter.
        open_layers: How many layers at the top look both ways while the reader runs them.
            Recurrent layers among them can only look back.
        rank: Of the adapters.
        width: Of the layers that the memory adds.
        depth: Attention blocks in the reader.
        context_tokens: The most that the reader takes in: a question and what is recalled for it.
        forgets: What a full state gives up: what is of `least_worth`, or the `oldest`.
    """

    kind: str = KIND
    backbone: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    state_bytes: int = 2**22
    encoder: str = ""
    key_dim: int = 48
    taps: tuple[int, ...] = (12, 16, 20)
    plain_layers: int = 8
    rank: int = 48
    width: int = 192
    depth: int = 2
    context_tokens: int = 256
    open_layers: int = 4
    forgets: str = "least_worth"

    def __post_init__(self) -> None:
        require_at_least(1, self, "state_bytes", "key_dim", "rank", "width", "depth")
        require_at_least(0, self, "plain_layers", "open_layers")
        require_at_least(128, self, "context_tokens")
        if self.kind != KIND:
            raise InputError(f"kind must be {KIND} or left out, but is {self.kind!r}")
        if self.forgets not in ("least_worth", "oldest"):
            raise InputError(f"forgets must be least_worth or oldest, but is {self.forgets!r}")
        if self.width % HEADS:
            raise InputError(f"width must be a multiple of {HEADS}, but is {self.width}")
        if self.open_layers and self.context_tokens > QUERY_BLOCK:
            raise InputError(f"with open_layers, context_tokens may be at most {QUERY_BLOCK}")
        taps = list(self.taps)
        if not taps or taps != sorted(set(taps)) or taps[0] < self.plain_layers:
            raise InputError(f"taps must be increasing layer counts from plain_layers, not {taps}")

    def check_fits(self, shape: DecoderConfig) -> None:
        if self.taps[-1] > shape.num_layers:
            raise InputError(
                f"memory.taps reaches {self.taps[-1]}; {self.backbone} allows {shape.num_layers}"
            )

    def record(self) -> dict[str, Any]:
        return dataclasses.asdict(self)
