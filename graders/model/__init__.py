"""Talking to a local model: getting it, asking it, and remembering its answers."""
