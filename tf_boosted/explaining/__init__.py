"""What a trained model makes of data: Shapley values, and the effect of changing a column."""
