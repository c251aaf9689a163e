"""The routes, one file each, and the planner that chooses among them. This reads and changes nothing."""
