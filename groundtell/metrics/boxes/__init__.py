"""Helpers of the grounding metrics."""
