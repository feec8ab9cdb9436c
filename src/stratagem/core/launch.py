"""What a launcher such as `torchrun` says of this process, read without importing torch."""

import os


def launched_ranks() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def is_follower() -> bool:
    """Only the first rank speaks, unless another fails."""
    return launched_ranks() > 1 and os.environ.get("RANK", "0") != "0"
