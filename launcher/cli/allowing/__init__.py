"""The steps of `sbx allow`: read what is asked for, check it, store it, and bring it to the sessions that run."""
