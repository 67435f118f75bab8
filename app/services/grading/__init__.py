"""What grades a trace, and the gradings that come of it."""
