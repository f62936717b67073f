"""From a formula and a table to checked arrays: the rows, the timeline and streams."""
