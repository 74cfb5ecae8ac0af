"""From what `fit` was given to rows that are ready for binning."""
