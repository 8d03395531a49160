"""Answers questions with a model, in each mode."""
