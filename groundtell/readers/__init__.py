"""Reads users' files as rows, whatever holds them. `rows.read_rows` is the way in."""
