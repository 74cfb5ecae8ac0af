"""Writes a trained model in forms that run without tf_boosted."""
