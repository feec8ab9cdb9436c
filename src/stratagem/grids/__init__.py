"""Grids: arms that differ in a few recipe keys, tuned alike and run under several seeds."""
