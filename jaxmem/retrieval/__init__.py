"""LMEB: how well a retriever finds memories, overall and by the age of the evidence."""

from jaxmem.backbone.sentence_encoder import TextEncoder, load_encoder
from jaxmem.retrieval.episodic import Recall
from jaxmem.retrieval.lmeb import run_lmeb
from jaxmem.retrieval.ranking import Ranking
from jaxmem.retrieval.retrievers import BM25, Dense, Encoder, Fusion, Query, Retriever

__all__ = [
    "BM25",
    "Dense",
    "Encoder",
    "Fusion",
    "Query",
    "Ranking",
    "Recall",
    "Retriever",
    "TextEncoder",
    "load_encoder",
    "run_lmeb",
]
