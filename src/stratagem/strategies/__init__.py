"""Test-time strategies, one file each."""
