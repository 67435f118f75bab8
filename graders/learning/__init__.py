"""Fits heads to labels."""
