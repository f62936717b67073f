"""Ridge, LASSO and elastic net."""
