"""The engines that run a guest: their interface, one module each, and a guest's life."""
