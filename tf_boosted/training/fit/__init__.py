"""The loop behind `fit`, with its callbacks."""
