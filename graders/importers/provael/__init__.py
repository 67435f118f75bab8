"""The sim runner, Provael: its files, and what we recompute from them. Needs no Provael."""
