"""How each kernel is built for a GPU. The kernels assert that the sizes here are their own."""

from typing import NamedTuple

CHUNK = 64
MOST_KEY_WIDTH = 256
SOLVED_BYTES = 11024

_WIDTH_STEP = 32
_MOST_VALUE_WIDTH = 128  # `gradients` holds three rows of values in registers.
_GATE_BYTES = 4 * CHUNK
_LOADERS = 2


class Gpu(NamedTuple):
    """`shared_bytes` is the most that a block may ask for."""

    architecture: str
    shared_bytes: int
    processors: int


class Kernel(NamedTuple):
    """One build of `name`.cu. Those that carry the state have warps of `carriers` to do it."""

    name: str
    threads: int
    shared_bytes: int
    keys: int
    values: int
    carriers: int = 0
    stages: int = 0
    keep: bool = False

    def macros(self) -> list[str]:
        numbers = self._asdict() | {"solved_bytes": SOLVED_BYTES}
        return [f"-D{key.upper()}={int(x)}" for key, x in numbers.items() if key != "name"]

    def blocks_per_head(self, length: int) -> int:
        return self.values // (16 * self.carriers) if self.carriers else -(-length // CHUNK)


def widths(key_width: int, value_width: int, gpu: Gpu) -> tuple[int, int, int]:
    """The kernels' widths of keys and values, and how many heads of theirs make one value head."""
    keys = _round_up(key_width)
    narrower = range(_MOST_VALUE_WIDTH, 0, -_WIDTH_STEP)
    most = next(x for x in narrower if gradients(keys, x).shared_bytes <= gpu.shared_bytes)
    slices = -(-value_width // most)
    return keys, _round_up(-(-value_width // slices)), slices


def solve(keys: int) -> Kernel:
    lower = 4 * CHUNK * (CHUNK + 4)
    return Kernel("solve", 128, 2 * _rows(keys) + 4 * _GATE_BYTES + lower, keys, _WIDTH_STEP)


def gradients(keys: int, values: int) -> Kernel:
    by_value = 2 * _rows(values) + 2 * CHUNK * values
    return Kernel("gradients", 128, 2 * _rows(keys) + by_value + 6 * _GATE_BYTES + 16, keys, values)


def carrying(name: str, keys: int, values: int, heads: int, gpu: Gpu) -> Kernel:
    """`forward` or `backward`, for this many heads in the whole batch.

    A processor holds one block and has four tensor cores. So a block has four carriers, unless
    blocks of two can all run at once.
    """
    carriers = 4 if values % 64 == 0 and heads * values // 32 > gpu.processors else 2
    stage = 2 * _rows(keys) + _rows(16 * carriers) + SOLVED_BYTES
    stages = min(gpu.shared_bytes // stage, 3)
    return Kernel(name, 32 * (carriers + _LOADERS), stages * stage, keys, values, carriers, stages)


def _rows(width: int) -> int:
    return 2 * CHUNK * (width + 8)


def _round_up(width: int) -> int:
    return -(-width // _WIDTH_STEP) * _WIDTH_STEP
