"""Private: locations, file systems and workspaces."""
