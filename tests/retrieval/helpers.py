"""Small data in LMEB's layouts, a tiny BERT, and an encoder simple enough to reason about."""

import json
import zlib

import numpy as np
import safetensors.numpy
from tokenizers import BertWordPieceTokenizer

DOCUMENTS = {"d1": "red apple", "d2": "green pear", "d3": "blue plum", "d4": "yellow lemon"}
BERT_TEXT = "red green blue yellow apple pear plum lemon query passage : ?"


class BagOfWords:
    """Counts words, and remembers what it was asked to encode."""

    def __init__(self, fingerprint=None):
        self.fingerprint, self.seen = fingerprint, []

    def encode(self, texts):
        self.seen += texts
        vectors = np.zeros((len(texts), 251))
        for vector, text in zip(vectors, texts, strict=True):
            np.add.at(vector, [zlib.crc32(word.encode()) % 251 for word in text.split()], 1)
        return vectors

    def describe(self):
        return {"fingerprint": self.fingerprint} if self.fingerprint else {}


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_corpus(folder, documents=DOCUMENTS, candidates=None):
    write_lines(folder / "corpus.jsonl", [{"id": i, "text": t} for i, t in documents.items()])
    if candidates is not None:
        lists = [{"scene_id": key, "candidate_doc_ids": ids} for key, ids in candidates.items()]
        write_lines(folder / "candidates.jsonl", lists)


def write_queries(folder, queries, qrels):
    write_lines(folder / "queries.jsonl", [{"id": i, "text": t} for i, t in queries.items()])
    (folder / "qrels.tsv").write_text("".join("\t".join(map(str, row)) + "\n" for row in qrels))


def write_task(folder):
    """A flat task of two queries, whose evidence comes first by any sensible ranking."""
    write_corpus(folder)
    write_queries(folder, {"q1": "apple", "q2": "plum"}, [("q1", "d1", 1), ("q2", "d3", 1)])
    return folder


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def write_tiny_bert(folder, pooling="mean_tokens", rename=lambda name: name):
    size, inner, window = 16, 24, 32
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *BERT_TEXT.split()]
    config = {
        "model_type": "bert",
        "vocab_size": len(vocabulary),
        "hidden_size": size,
        "intermediate_size": inner,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "max_position_embeddings": window,
    }
    modules = [("Transformer", ""), ("Pooling", "1_Pooling")]
    write_json(folder / "config.json", config)
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 16})
    write_json(folder / "1_Pooling/config.json", {f"pooling_mode_{pooling}": True})
    write_json(
        folder / "modules.json",
        [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in modules],
    )
    tokenizer = BertWordPieceTokenizer({word: number for number, word in enumerate(vocabulary)})
    tokenizer.save(str(folder / "tokenizer.json"))

    tables = {"word": len(vocabulary), "position": window, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": (rows, size) for name, rows in tables.items()}
    parts = {f"attention.self.{name}": (size, size) for name in ("query", "key", "value")} | {
        "attention.output.dense": (size, size),
        "attention.output.LayerNorm": (size,),
        "intermediate.dense": (inner, size),
        "output.dense": (size, inner),
        "output.LayerNorm": (size,),
    }
    biased = {f"encoder.layer.{i}.{name}": shape for i in (0, 1) for name, shape in parts.items()}
    for name, shape in (biased | {"embeddings.LayerNorm": (size,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = np.random.RandomState(0)
    tensors = {
        rename(name): np.float32(random.uniform(-0.5, 0.5, shape) + name.endswith("Norm.weight"))
        for name, shape in shapes.items()
    }
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder
