"""FLIP: infers the instruction from the response alone, and judges that."""
