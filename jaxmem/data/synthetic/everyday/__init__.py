"""Streams of everyday text, for what reading comprehension data lacks: updates, denials, chats."""

from jaxmem.data.synthetic.everyday.stream import everyday_stream

__all__ = ["everyday_stream"]
