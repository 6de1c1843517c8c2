"""A seeded random Qwen2 checkpoint with Qwen's conventions, small enough for any test."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from jaxmem.backbone.checkpoint import tensor_shapes
from jaxmem.backbone.config import DecoderConfig

# Qwen2's rule for splitting text into words, as published in its tokenizer.json.
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CHAT_TEMPLATE = (
    "{% if messages[0].role != 'system' %}"
    "{{ '<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n' }}"
    "{% endif %}"
    "{% for turn in messages %}"
    "{{ '<|im_start|>' ~ turn.role ~ '\n' ~ turn.content ~ '<|im_end|>\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
CORPUS = """system\nYou are a helpful assistant.\nuser\nassistant\n\n
What is the answer to this question? The answer -> unknown. Where does she live? Who was he?
Which city do they work in? Project Kestrel uses Python. Remember these facts and list them all,
one on each line, with only the name of their favourite colour, from now until it has changed."""
CONFIG = {
    "architectures": ["Qwen2ForCausalLM"],
    "model_type": "qwen2",
    "vocab_size": 512,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
    "rope_theta": 1e6,
    "rms_norm_eps": 1e-6,
    "hidden_act": "silu",
    "tie_word_embeddings": True,
    "use_sliding_window": False,
}
HYBRID = {
    "architectures": ["Qwen3_5ForCausalLM"],
    "model_type": "qwen3_5_text",
    "layer_types": ["linear_attention", "full_attention"] * 2,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 8,
    "linear_conv_kernel_dim": 4,
}
"""The overrides that make it a Qwen3.5."""


def write_tiny_qwen(folder, *, seed=0, **overrides):
    """Writes the checkpoint, with `overrides` in its config.json, and returns the folder."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = _train_tokenizer()
    tokenizer.save(str(folder / "tokenizer.json"))
    end_of_text, end_of_turn = map(tokenizer.token_to_id, ["<|endoftext|>", "<|im_end|>"])
    config = CONFIG | {"bos_token_id": end_of_text, "eos_token_id": end_of_turn} | overrides
    files = {
        "config.json": config,
        "generation_config.json": {"eos_token_id": [end_of_turn, end_of_text]},
        "tokenizer_config.json": {
            "tokenizer_class": "Qwen2Tokenizer",
            "bos_token": None,
            "eos_token": "<|im_end|>",
            "pad_token": "<|endoftext|>",
            "chat_template": CHAT_TEMPLATE,
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=2))
    safetensors.numpy.save_file(random_tensors(config, seed), folder / "model.safetensors")
    return folder


def random_tensors(config, seed=0):
    """Weights at a scale where every one of them, biases and norms too, moves the logits."""
    # NumPy promises that RandomState's stream never changes, and the recorded logits rely on it.
    random = np.random.RandomState(seed)
    tensors = {}
    for name, shape in sorted(tensor_shapes(DecoderConfig.from_hugging_face(config)).items()):
        noise = random.uniform(-1, 1, shape).astype(np.float32)
        if len(shape) == 2:
            tensors[name] = noise * (3 / shape[1]) ** 0.5
        elif name.endswith("A_log"):  # Some heads forget at once, and some keep hundreds of tokens.
            tensors[name] = noise + np.linspace(-6, 0, *shape, dtype=np.float32)
        else:
            tensors[name] = 1 + noise / 2 if "norm" in name else noise / 2
    return tensors


def _train_tokenizer():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(WORDS), behavior="isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=480, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([CORPUS], trainer)
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(["<tool_call>"])
    return tokenizer
