"""From a formula and a frame to the columns of a design, and their names."""
