"""The network that is blended with the trees: its layers, its rows and its training."""
