"""From the data that `fit` is given to a new state, round by round."""
