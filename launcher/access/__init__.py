"""Build a launch's `Access`. Nothing here reads a file but through `Disk`."""
