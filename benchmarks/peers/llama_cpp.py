"""A SmolLM2 checkpoint behind llama.cpp's server, on loopback. `llama-server` must be on the path.

conda-forge's llama.cpp comes without the project's converter, so this writes the GGUF file itself.
"""

import contextlib
import json
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from jaxtyping import Float

from jaxmem.backbone import DecoderConfig, hub

_START_SECONDS = 300


def write_gguf(model: str, path: Path) -> Path:
    """With float16 matrices."""
    folder = hub.resolve(model).folder
    raw = hub.read_object(folder / "config.json")
    config, writer = DecoderConfig.from_hugging_face(raw), gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_layers)
    writer.add_context_length(config.max_positions)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_heads)
    writer.add_head_count_kv(config.num_kv_heads)
    writer.add_rope_freq_base(config.rope_theta)
    writer.add_layer_norm_rms_eps(config.norm_eps)
    writer.add_eos_token_id(raw["eos_token_id"])
    _add_tokenizer(writer, folder)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_layers)
    for name, array in hub.Tensors(folder).items():
        is_rotated = name.endswith(("q_proj.weight", "k_proj.weight"))
        weight = _interleaved(array, config.head_dim) if is_rotated else array
        dtype = np.float16 if array.ndim == 2 else np.float32
        writer.add_tensor(names.get_name(name, (".weight",)), weight.astype(dtype))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def write_each_size(model: str, folder: Path) -> dict[str, Path]:
    """Files of 16, 8 and 4 bits a weight, by llama.cpp's names for them."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = {kind: folder / f"{kind}.gguf" for kind in ("F16", "Q8_0", "Q4_0")}
    whole = write_gguf(model, paths["F16"])
    for kind in list(paths)[1:]:
        subprocess.run(
            ["llama-quantize", whole, paths[kind], kind], check=True, capture_output=True
        )
    return paths


@contextlib.contextmanager
def serving(path: Path, window: int, threads: int = -1) -> Iterator[str]:
    """Yields the endpoint. The server's log is beside the file."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = {"--model": path, "--host": "127.0.0.1", "--port": port, "--ctx-size": window}
    options |= {"--threads": threads}
    command = ["llama-server", *(str(x) for y in options.items() for x in y)]
    with (
        path.with_suffix(".log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _is_healthy(address := f"http://127.0.0.1:{port}"):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"llama-server did not start; see {log.name}")
                time.sleep(0.2)
            yield f"{address}/v1"
        finally:
            server.kill()


def _is_healthy(address: str) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with contextlib.suppress(OSError), direct.open(f"{address}/health", timeout=5):
        return True
    return False


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    stored = json.loads((folder / "tokenizer.json").read_bytes())
    vocabulary, controls = stored["model"]["vocab"], {x["content"] for x in stored["added_tokens"]}
    tokens, kinds = sorted(vocabulary, key=vocabulary.get), gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if x in controls else kinds.NORMAL for x in tokens])
    merges = stored["model"]["merges"]
    writer.add_token_merges([x if isinstance(x, str) else " ".join(x) for x in merges])
    writer.add_add_bos_token(False)
    writer.add_chat_template(hub.read_object(folder / "tokenizer_config.json")["chat_template"])


def _interleaved(weight: Float[np.ndarray, "O I"], head_dim: int) -> Float[np.ndarray, "O I"]:
    """llama.cpp rotates neighbouring channels, where we pair each with one half a head on."""
    return (
        weight.reshape(-1, 2, head_dim // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
    )
