"""Readers of region features."""
