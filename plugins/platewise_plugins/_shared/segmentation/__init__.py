"""Base classes and algorithms that several segmenters use."""
