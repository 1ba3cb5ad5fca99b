"""Reading plate maps and joining them to tables."""
