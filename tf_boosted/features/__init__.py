"""From typed columns to the features that trees test."""
