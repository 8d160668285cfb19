"""Many tables in one layer, and tables that need no vocabulary."""
