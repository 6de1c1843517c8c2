"""A Qwen3.5 checkpoint in llama.cpp, in this process. It needs `pip install llama-cpp-python`.

That package compiles llama.cpp for the processor at hand. The model takes and gives ids alone.
"""

from collections.abc import Sequence
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
from jaxtyping import Float

from jaxmem.backbone import Backbone, hub
from jaxmem.backbone.checkpoint import text_name
from jaxmem.errors import InputError


def write_gguf(backbone: Backbone, path: Path) -> None:
    """With float16 matrices."""
    config, sizes = backbone.config, backbone.config.recurrence
    if sizes is None or sizes.heads != sizes.value_heads:
        raise InputError(
            "llama.cpp orders grouped value heads in another way, which is not written"
        )
    writer = gguf.GGUFWriter(path, "qwen35")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_block_count(config.num_layers)
    writer.add_context_length(config.max_positions)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_heads)
    writer.add_head_count_kv(config.num_kv_heads)
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.norm_eps)
    writer.add_rope_freq_base(config.rope_theta)
    writer.add_rope_dimension_count(config.rotary_dim)
    writer.add_rope_dimension_sections([11, 11, 10, 0])
    writer.add_ssm_conv_kernel(sizes.conv_size)
    writer.add_ssm_state_size(sizes.key_dim)
    writer.add_ssm_group_count(sizes.heads)
    writer.add_ssm_time_step_rank(sizes.value_heads)
    writer.add_ssm_inner_size(sizes.value_heads * sizes.value_dim)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN35, config.num_layers)
    for name, array in hub.Tensors(backbone.folder, text_name).items():
        theirs = names.get_name(name.replace("dt_bias", "dt_proj.bias"), (".weight", ".bias"))
        writer.add_tensor(theirs, _converted(name, array))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Model:
    def __init__(self, path: Path, window: int, threads: int) -> None:
        self._model = llama_cpp.Llama(
            str(path), n_ctx=window, n_threads=threads, n_threads_batch=threads, verbose=False
        )

    def read(self, ids: Sequence[int]) -> Float[np.ndarray, " V"]:
        """The logits after `ids`, from an empty cache."""
        self._model.reset()
        return self._after(ids).copy()

    def generate(self, prompt: Sequence[int], tokens: int, vocab_size: int) -> list[int]:
        found = [int(self.read(prompt)[:vocab_size].argmax())]
        while len(found) < tokens:
            found.append(int(self._after(found[-1:])[:vocab_size].argmax()))
        return found

    def _after(self, ids: Sequence[int]) -> Float[np.ndarray, " V"]:
        self._model.eval(ids)
        logits = llama_cpp.llama_get_logits_ith(self._model.ctx, -1)
        return np.ctypeslib.as_array(logits, (self._model.n_vocab(),))


def _converted(name: str, array: np.ndarray) -> np.ndarray:
    if array.ndim == 2:
        return array.astype(np.float16)
    array = array.astype(np.float32)
    if name.endswith("A_log"):
        return -np.exp(array)
    if name.endswith("norm.weight") and "linear_attn" not in name:
        return array + 1
    return array[:, 0] if array.ndim == 3 else array
