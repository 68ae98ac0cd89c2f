"""Schedules, checkpoints and evaluation, as Lightning callbacks."""
