"""Training: what is optimised, how the learner is fed, and the loop behind `fit`."""
