"""Each feature in one place, with its part of `Access`, its findings and what runs for it."""
