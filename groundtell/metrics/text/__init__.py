"""Helpers of the caption metrics."""
