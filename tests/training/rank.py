"""One of two ranks: it takes its share of a batch backward, and the gradients are summed."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import save_file

from tests.support import tiny_model
from tests.training.batches import master_gradient, rollouts, rows_of, updater_for

if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(sys.argv[2])
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", init_method=(folder / "meet").as_uri(), rank=rank, world_size=2)
    updater = updater_for(tiny_model(), normalize="token")
    rows = updater.prepare(rows_of(rollouts()))
    updater.backward(rows[3:] if rank else rows[:3])
    total = master_gradient(updater)
    dist.all_reduce(total)
    if rank == 0:
        save_file({"gradient": total}, folder / "gradient.safetensors")
    dist.destroy_process_group()
