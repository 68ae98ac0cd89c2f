"""The tasks of run.py, and the checks that come before them."""
