"""Arguments, the gate, the commands and the error boundary."""
