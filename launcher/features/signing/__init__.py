"""`signing`: commits and tags that are signed on the host, where the key stays."""
