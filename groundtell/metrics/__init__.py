"""Scores that equal the official scorers', as torchmetrics Metrics."""
