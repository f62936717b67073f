"""OLS, GLS and double selection."""
