"""Code that two or more plugins use. No plugin imports another."""
