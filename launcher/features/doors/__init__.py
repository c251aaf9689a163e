"""Ports, tokens and signing."""
