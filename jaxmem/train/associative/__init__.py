"""Training an associative memory: first its keys directly, then through its state."""
