"""Answer extraction, equivalence, voting and rewards."""
