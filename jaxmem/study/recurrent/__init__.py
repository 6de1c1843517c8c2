"""The study on a small recurrent model, trained from scratch through the public functions."""
