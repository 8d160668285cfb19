"""The implementation, with a folder for each family of ops. Nothing here is public."""
