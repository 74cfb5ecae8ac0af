"""Trains several models on the same folds, and blends them into one."""
