"""`[ports]`: the ports of localhost that join commands and the host."""
