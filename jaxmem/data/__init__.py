"""Streams of chunks and facts: their type, generators and file readers."""

from jaxmem.data.chunking import split_sentences, split_text
from jaxmem.data.datasets import DATASETS, Dataset, open_dataset
from jaxmem.data.fact_lists import fact_list
from jaxmem.data.generate import STRATA_KINDS, StreamSpec, generate_stream
from jaxmem.data.stream import UNKNOWN, Chunk, Evidence, Fact, Stream
from jaxmem.data.stream_files import read_streams
from jaxmem.data.text import decode_text, read_prose, read_text

__all__ = [
    "DATASETS",
    "STRATA_KINDS",
    "UNKNOWN",
    "Chunk",
    "Dataset",
    "Evidence",
    "Fact",
    "Stream",
    "StreamSpec",
    "decode_text",
    "fact_list",
    "generate_stream",
    "open_dataset",
    "read_prose",
    "read_streams",
    "read_text",
    "split_sentences",
    "split_text",
]
