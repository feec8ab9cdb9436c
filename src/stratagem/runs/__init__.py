"""Recipes, their stages and the run folder."""
