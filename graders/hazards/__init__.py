"""The hazard table: general kinds of action, and the conditions that make each harmful."""
