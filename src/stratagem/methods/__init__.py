"""Ways to roll out a problem: small async programs over a sampler."""
