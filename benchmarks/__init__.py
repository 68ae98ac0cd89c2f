"""Timings of groundtell's own commands, beside another checkout's. They are not installed."""
