"""The one road for text, in training and in use: decoding, normalising, sentences, chunks."""
