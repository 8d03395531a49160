"""The recipe: validated settings, read without torch."""
