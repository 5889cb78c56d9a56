"""Handlers that write results, scores and logs."""
