"""Scores of masks, shells and volumes."""
