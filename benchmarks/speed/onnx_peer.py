"""ONNX Runtime's gated delta rule: the node `LinearAttention`, on CPU, forward, in float32."""

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from benchmarks.speed.bench import Bench, cores

_TOKEN = ("q", "k", "v", "log_decay", "beta")
_Inputs = Sequence[np.ndarray]


def runs(bench: Bench) -> bool:
    installed = all(map(importlib.util.find_spec, ("onnx", "onnxruntime")))
    return installed and jax.default_backend() == "cpu" and bench.dtype == "float32"


def whole_sequences(inputs: _Inputs) -> Callable[[], Any]:
    session, feed = _session(inputs), _flat(inputs) | {"state": _empty_state(inputs)}

    def run() -> Any:
        out, state = session.run(None, feed)
        return out.reshape(inputs[2].shape), state

    return run


def token_by_token(tokens: Sequence[_Inputs]) -> Callable[[], Any]:
    """At its fastest: all buffers are bound beforehand, and two states take turns."""
    session, states = _session(tokens[0]), [_empty_state(tokens[0]) for _ in range(2)]
    out, bindings = np.empty_like(_flat(tokens[0])["v"]), []
    for index, token in enumerate(tokens):
        bindings.append(binding := session.io_binding())
        for name, array in (_flat(token) | {"state": states[index % 2]}).items():
            binding.bind_cpu_input(name, array)
        for name, array in {"out": out, "next": states[1 - index % 2]}.items():
            binding.bind_output(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)

    def run() -> Any:
        states[0][:] = 0
        for binding in bindings:
            session.run_with_iobinding(binding)
        return out.reshape(tokens[0][2].shape), states[len(tokens) % 2]

    return run


def _session(inputs: _Inputs) -> Any:
    import onnxruntime
    from onnx import TensorProto, helper

    heads, width = inputs[1].shape[2:]
    ends = [*_TOKEN[:3], "state", *_TOKEN[3:]], ["out", "next"]
    settings = {"q_num_heads": heads, "kv_num_heads": heads, "scale": width**-0.5}
    node = helper.make_node(
        "LinearAttention", *ends, domain="com.microsoft", update_rule="gated_delta", **settings
    )
    typed = ([helper.make_tensor_value_info(x, TensorProto.FLOAT, None) for x in xs] for xs in ends)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "gated_delta", *typed)
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    # Its threads may spin while it runs, but would slow whoever is timed next.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def _flat(inputs: _Inputs) -> dict[str, np.ndarray]:
    return {name: x.reshape(*x.shape[:2], -1) for name, x in zip(_TOKEN, inputs, strict=True)}


def _empty_state(inputs: _Inputs) -> np.ndarray:
    batch, _, heads, width = inputs[1].shape
    return np.zeros((batch, heads, width, inputs[2].shape[-1]), np.float32)
