"""Streams of chunks and facts: their type, generators and file readers."""

from jaxmem.data.datasets.catalog import DATASETS, open_dataset
from jaxmem.data.datasets.dataset import Dataset
from jaxmem.data.formats.prose import read_prose
from jaxmem.data.formats.stream_files import read_streams
from jaxmem.data.stream import Chunk, Evidence, Fact, Stream
from jaxmem.data.synthetic.fact_lists import fact_list
from jaxmem.data.synthetic.generate import STRATA_KINDS, StreamSpec, generate_stream
from jaxmem.text.chunks import split_text
from jaxmem.text.decoding import decode_text, read_text
from jaxmem.text.sentences import split_sentences
from jaxmem.text.words import UNKNOWN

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
