"""Private: traces what the layers that are to be adapted get."""
