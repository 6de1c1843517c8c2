"""Training a memory: its data, objectives, step and loop."""
