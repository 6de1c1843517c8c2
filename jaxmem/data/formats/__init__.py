"""Parsers: each turns one kind of file into plain records, as the file has them."""
