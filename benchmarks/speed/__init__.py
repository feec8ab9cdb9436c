"""Speed beside other tools: `make bench`. docs/performance.md has the method."""
