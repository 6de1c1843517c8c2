"""The generator of synthetic streams, and the language that it writes in."""
