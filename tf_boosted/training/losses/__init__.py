"""From a head and what `compile` was given to derivatives, losses and metrics."""
