"""The parts of `sbx allow`: what is asked for, whether it may be given, and the files that keep it."""
