"""Rank attention."""
