"""Prompts to token ids, loading, and the backends that generate."""
