"""Embedding bags over plain tables and hashed pools."""
