"""What the user's tools need in the sandbox: their files, their settings without the secrets, and private caches."""
