"""The layers of retrieval and sequence models."""
