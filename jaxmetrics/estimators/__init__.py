"""The contract that every estimator keeps, and a file for each."""
