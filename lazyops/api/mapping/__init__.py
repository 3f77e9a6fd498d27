"""Running users' own functions on chunks."""
