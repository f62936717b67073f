"""A user's function as a program: traced, compared and safely differentiated."""
