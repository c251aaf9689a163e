"""Renderings of `Access`. The helpers' bubblewrap and Seatbelt limits are with their feature."""
