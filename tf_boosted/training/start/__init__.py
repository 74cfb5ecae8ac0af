"""What the first `fit` measures before any tree: the bias, the scales and the defaults."""
