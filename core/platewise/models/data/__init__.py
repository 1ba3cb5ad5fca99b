"""Reading the inputs of a model as frames, site profiles or cells, and splitting them for validation."""
