"""Embedding tables: how they are stored, and the bags and collections that read them."""
