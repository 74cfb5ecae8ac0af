"""What a model has learned, how it is saved, and how it predicts."""
