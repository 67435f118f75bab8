"""Measures the graders against reference verdicts."""
