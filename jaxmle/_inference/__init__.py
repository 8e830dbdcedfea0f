"""Estimates, covariances, intervals and predictions, from arrays."""
