"""Takes traces in, with their frames, scenes and sim results, and gives them back."""
