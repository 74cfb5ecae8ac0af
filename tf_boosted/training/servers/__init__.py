"""Streaming under parameter servers."""
