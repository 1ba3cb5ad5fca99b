"""The stored format of a run: paths, typed records, identity and readers."""
