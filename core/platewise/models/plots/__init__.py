"""Plots and images for the pages that explain a model."""
