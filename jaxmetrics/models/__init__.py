"""Models on data frames: formula, then design, then estimate, then fit."""
