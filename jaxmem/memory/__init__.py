"""A recurrent memory on a frozen backbone."""

from jaxmem.memory.associative.memory import AssociativeMemory
from jaxmem.memory.episodic.answering import Answer
from jaxmem.memory.episodic.contents import Episode
from jaxmem.memory.episodic.memory import EpisodicMemory
from jaxmem.memory.memory import Memory

__all__ = ["Answer", "AssociativeMemory", "Episode", "EpisodicMemory", "Memory"]
