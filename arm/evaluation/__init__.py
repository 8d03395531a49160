"""Evaluation, regrading and comparison. Every figure is computed from stored samples."""
