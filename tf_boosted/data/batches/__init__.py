"""Data that comes in batches: reading it, and holding it on disk until the last has come."""
