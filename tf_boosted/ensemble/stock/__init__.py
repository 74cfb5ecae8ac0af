"""The trees in stock TensorFlow ops: a walk for each row, or bit sets for many rows at once."""
