"""Records, protocols and helpers that every other folder shares."""
