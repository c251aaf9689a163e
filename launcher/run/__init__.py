"""Acting on a plan: starting, attaching, guests and tidying. Nothing here decides."""
