"""Readers of ground-truth boxes and detections."""
