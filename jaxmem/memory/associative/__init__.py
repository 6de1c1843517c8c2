"""The associative kind of memory: a state of vectors, read into the residual stream."""
