"""The values that a launch is decided with. Nothing here reads a file but through `Disk`."""
