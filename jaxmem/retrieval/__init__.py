"""LMEB: how well a retriever finds memories, overall and by the age of the evidence."""

from jaxmem.backbone.sentence_encoder import load_encoder
from jaxmem.retrieval.episodic import EpisodicRetriever
from jaxmem.retrieval.lmeb import run_lmeb
from jaxmem.retrieval.retrievers import BM25

Recall = EpisodicRetriever  # As version 0.1 documents it.

__all__ = ["BM25", "EpisodicRetriever", "load_encoder", "run_lmeb"]
