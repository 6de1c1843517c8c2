"""Question answering on public data sets, or on a user's streams."""
