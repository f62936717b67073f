"""Tables and plots, from plain text and arrays."""
