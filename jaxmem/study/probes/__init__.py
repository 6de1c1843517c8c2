"""Asks a trained memory about held-out streams, at many ages."""
