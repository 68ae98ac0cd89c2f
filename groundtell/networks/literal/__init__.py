"""Slow twins of the fast networks, written straight from their equations."""
