"""Runs a recipe: its stages in order, their plan, or many runs as a sweep."""
