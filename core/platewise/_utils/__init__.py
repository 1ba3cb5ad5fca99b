"""General helpers: files, hashing, JIT compilation, progress, text and tables."""
