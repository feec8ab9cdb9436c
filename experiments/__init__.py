"""The grids behind docs/results.md, their results, and what draws them."""
