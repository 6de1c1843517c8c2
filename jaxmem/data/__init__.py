"""Streams of chunks and facts: their type, generators and file readers."""
