"""The one road for text, in training and in use: files, sentences, chunks, words."""
