"""Fits probabilities, intervals and survival curves to the outputs of finished trees."""
