"""Captioning networks and their parts."""
