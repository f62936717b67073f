"""Ridge, the elastic net and their cross-validation."""
