"""What a memory is made of."""

import dataclasses
import typing
from typing import Any

from jaxmem import ops
from jaxmem.backbone import DecoderConfig
from jaxmem.errors import InputError, unknown_name
from jaxmem.ops.gated import default_implementation
from jaxmem.ops.registry import DIMENSIONS, find_rule
from jaxmem.ops.rule import learns, static_part, traits_of
from jaxmem.settings import convert, require_at_least

MARKS = 4
"""How many channels of a value are learned. The rest are the token's own code."""

HEADS = 4
_MAX_STATE_BYTES = 2**32
_SLOTS_FOR_KEYS: dict[str, dict[str, Any]] = {
    "product": {},
    "sum": {"match": 1},  # Sums over like sentences are close, and are not the same fact.
    # Two facts on one subject are often close. Prose has low gates, which must outweigh its age.
    "mixed": {"match": 0.95, "horizon": 2**17},
}


@dataclasses.dataclass(frozen=True)
class AssociativeConfig:
    """The shape of a memory.

    Attributes:
        backbone: A Hugging Face name or a folder.
        rule: `delta`, `ridge`, `slots`, or one that an installed package registers.
        state_bytes: The state is the largest of its rule that fits in this.
        taps: Writes and queries see the residual stream after this many layers.
        read_layers: Reads always enter after the final norm, and also after this many layers.
        chunk_tokens: The most tokens in one update.
        key_dim: Size of a key.
        value_dim: Size of a value.
        context_dim: How many principal components of the taps the encoder sees.
        width: Width of the encoder.
        depth: Attention blocks in the encoder.
        rule_options: Values for the rule's own fields, such as `penalty` for `ridge`.
        keys: `product`, of a subject and a role, for statements of fact and for dense rules;
            `sum`, of the words nearby and a role, for natural text in slots; or `mixed`, for both.
    """

    backbone: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    rule: str = "delta"
    state_bytes: int = 2**20
    taps: tuple[int, ...] = (4, 8)
    read_layers: tuple[int, ...] = ()
    chunk_tokens: int = 128
    key_dim: int = 192
    value_dim: int = 128
    context_dim: int = 512
    width: int = 192
    depth: int = 3
    rule_options: dict[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    keys: str = "product"

    def __post_init__(self) -> None:
        require_at_least(1, self, "state_bytes", "key_dim", "context_dim", "width", "depth")
        if self.state_bytes > _MAX_STATE_BYTES:
            raise InputError(
                f"state_bytes may be at most {_MAX_STATE_BYTES}, not {self.state_bytes}"
            )
        require_at_least(32, self, "chunk_tokens")
        require_at_least(MARKS + 1, self, "value_dim")
        try:
            rule = find_rule(self.rule)
        except InputError as error:
            raise InputError(f"rule: {error}") from error
        object.__setattr__(self, "rule_options", _typed_options(rule, self.rule_options))
        if self.keys not in _SLOTS_FOR_KEYS:
            raise InputError(f"keys must be product, sum or mixed, but is {self.keys!r}")
        if self.width % HEADS:
            raise InputError(f"width must be a multiple of {HEADS}, but is {self.width}")
        if self.value_dim > self.key_dim + MARKS:
            raise InputError(f"value_dim must be at most key_dim + {MARKS}")
        if not self.taps or not _increases_from(1, self.taps):
            raise InputError(f"taps must be increasing layer counts from 1 up, not {self.taps}")
        if not _increases_from(self.taps[-1], self.read_layers):
            raise InputError(
                f"read_layers must increase from the deepest tap, {self.taps[-1]}, "
                f"since a query needs every tap; got {self.read_layers}"
            )

    def check_fits(self, shape: DecoderConfig) -> None:
        layers, hidden = shape.num_layers, shape.hidden_size
        limits = {
            "taps": (self.taps[-1], layers),
            "read_layers": (max(self.read_layers, default=0), layers - 1),
            "key_dim": (self.key_dim, hidden),
            "context_dim": (self.context_dim, hidden * len(self.taps)),
        }
        for name, (value, limit) in limits.items():
            if value > limit:
                raise InputError(f"memory.{name} reaches {value}; {self.backbone} allows {limit}")

    @property
    def traits(self) -> ops.Traits:
        return traits_of(find_rule(self.rule))

    @property
    def sums(self) -> bool:
        """Whether a key may be a sum of the words near its token."""
        return self.keys != "product"

    def make_rule(self) -> ops.Rule:
        """Without the parameters of a rule that learns, which are among the network's."""
        fields = {"size": 1, "key_dim": self.key_dim, "value_dim": self.value_dim}
        if issubclass(find_rule(self.rule), ops.Slots):
            fields |= _SLOTS_FOR_KEYS[self.keys]
        smallest = find_rule(self.rule)(**{**fields, **self.traits.options, **self.rule_options})
        rule = ops.largest_within(static_part(smallest), self.state_bytes)
        if self.traits.row_per_token and rule.size < self.chunk_tokens:
            least = ops.state_bytes(dataclasses.replace(smallest, size=self.chunk_tokens))
            raise InputError(
                f"state_bytes must be at least {least}, so that the state can take one chunk"
            )
        return rule

    def implementation(self, devices: int) -> str | None:
        """Which form of `ops.gated_delta` writes here, if the rule is built on `Delta`."""
        if not issubclass(find_rule(self.rule), ops.Delta):
            return None
        return default_implementation() if devices == 1 else "xla"

    def record(self) -> dict[str, Any]:
        """For files and results. Two defaults are left out, since stored digests cover this."""
        unsaid: tuple[object, ...] = (("rule_options", {}), ("keys", "product"))
        return dict(item for item in dataclasses.asdict(self).items() if item not in unsaid)


def _typed_options(rule: type[ops.Rule], given: dict[str, Any]) -> dict[str, Any]:
    ours = (*DIMENSIONS, "params") if learns(rule) else DIMENSIONS
    fields = {f.name: f for f in dataclasses.fields(rule) if f.init and f.name not in ours}
    for name in given.keys() - fields.keys():
        cause = unknown_name("option", name, fields) if fields else "it has no options"
        raise InputError(f"rule_options.{name} does not suit {rule.__name__}: {cause}")
    for name in fields.keys() - given.keys() - traits_of(rule).options.keys():
        if fields[name].default is fields[name].default_factory is dataclasses.MISSING:
            raise InputError(f"rule_options.{name} is missing, and {rule.__name__} has no default")
    types = typing.get_type_hints(rule) if given else {}
    return {name: convert(types[name], given[name], f"rule_options.{name}") for name in given}


def _increases_from(least: int, values: tuple[int, ...]) -> bool:
    return list(values) == sorted(set(values)) and all(value >= least for value in values)
