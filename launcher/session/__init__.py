"""What a session leaves on disk while it runs, and how a background session is driven."""
