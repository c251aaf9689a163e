"""git in the sandbox."""
