"""Readers of a system's captions and boxes."""
