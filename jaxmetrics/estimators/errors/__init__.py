"""Error structures for GLS and feasible GLS."""
