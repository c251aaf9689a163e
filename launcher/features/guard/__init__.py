"""The guard: each command is checked as it starts, and a settings edit that would loosen the session is held back."""
