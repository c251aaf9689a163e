"""`[tokens]`: secrets that commands can use at named hosts, and cannot read."""
