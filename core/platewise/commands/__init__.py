"""The Python function behind each command."""
