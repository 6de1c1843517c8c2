"""A recurrent memory on a frozen backbone."""

from jaxmem.memory.memory import Memory

__all__ = ["Memory"]
