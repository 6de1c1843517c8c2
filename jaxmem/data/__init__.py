"""Streams of chunks and facts: their type, generators and file readers."""

from jaxmem.data.datasets.catalog import open_dataset
from jaxmem.data.datasets.dataset import Dataset
from jaxmem.data.formats.prose import read_prose
from jaxmem.data.formats.stream_files import read_streams
from jaxmem.data.stream import Chunk, Evidence, Fact, Stream
from jaxmem.data.synthetic.generate import StreamSpec, generate_stream
from jaxmem.text.chunks import split_text
from jaxmem.text.decoding import read_text
from jaxmem.text.sentences import split_sentences

__all__ = [
    "Chunk",
    "Dataset",
    "Evidence",
    "Fact",
    "Stream",
    "StreamSpec",
    "generate_stream",
    "open_dataset",
    "read_prose",
    "read_streams",
    "read_text",
    "split_sentences",
    "split_text",
]
