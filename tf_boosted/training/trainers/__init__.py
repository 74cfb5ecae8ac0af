"""Drives the native booster, in memory and on a stream."""
