"""Reads anyone's predictions as grounded sentences. It begins in `predictions`."""
