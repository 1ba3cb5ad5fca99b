"""Recipes, the hook specifications and plugin discovery."""
