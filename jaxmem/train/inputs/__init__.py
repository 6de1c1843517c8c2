"""The streams that both kinds of memory train on, and how they reach a step."""
