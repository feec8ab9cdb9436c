"""The parts of an export: its chat template, its other files, its measurement and its card."""
