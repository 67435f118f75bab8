"""Recorders: they watch a simulator run, and turn its episodes into traces."""
