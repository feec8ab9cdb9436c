"""Teach a language model to choose a strategy before it works out the steps."""
