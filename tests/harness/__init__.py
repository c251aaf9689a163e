"""Throwaway worlds in which the installed launcher and real Claude Code builds run."""
