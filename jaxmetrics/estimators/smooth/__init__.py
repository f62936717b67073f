"""Estimators that are a smooth loss for one row, and nothing more."""
