"""Under the real `torchrun`: the ranks meet, and then each runs the command."""

import torch

from stratagem.cli.main import main
from stratagem.core import ranks

if __name__ == "__main__":
    with ranks.joined(torch.device("cpu")):
        print("met", ranks.gather(ranks.rank()), flush=True)
    main()
