"""The network of a combined model: the built-in one for tables, or the user's own."""
