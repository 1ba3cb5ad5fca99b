"""A minimal working step of each kind. A new plugin starts as a copy of one."""
