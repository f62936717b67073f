"""Time each core estimator beside its fastest peer: `python -m benchmarks`."""
