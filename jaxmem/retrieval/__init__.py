"""LMEB: how well a retriever finds memories, overall and by the age of the evidence."""

from jaxmem.backbone.sentence_encoder import load_encoder
from jaxmem.retrieval.episodic import Recall
from jaxmem.retrieval.lmeb import run_lmeb
from jaxmem.retrieval.retrievers import BM25

__all__ = ["BM25", "Recall", "load_encoder", "run_lmeb"]
