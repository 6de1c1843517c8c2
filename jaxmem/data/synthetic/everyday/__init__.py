"""Streams of everyday text, for what reading comprehension data lacks: updates, denials, chats."""
