"""Losses for shells, the locator and unprojection."""
