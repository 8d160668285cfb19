"""Starting a changed model from an older one."""
