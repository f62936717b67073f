"""One estimator on one sample, on many groups and outcomes, or on a stream."""
