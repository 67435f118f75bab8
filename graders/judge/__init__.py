"""Puts questions about a trace to a model, and weighs the answers."""
