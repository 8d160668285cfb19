"""Stochastic casts."""
