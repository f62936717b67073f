"""Where code runs, in what precision and in what chunks."""
