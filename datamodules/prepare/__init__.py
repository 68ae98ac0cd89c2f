"""Builds a corpus file from what the readers found."""
