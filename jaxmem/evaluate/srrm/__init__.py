"""SRRM: retrieval against reconstruction."""
