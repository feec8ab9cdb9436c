"""What the processes of launch.py have imported before they begin."""

import gc

gc.disable()

import bs4  # noqa: E402, F401
import peft  # noqa: E402, F401
import scipy.stats  # noqa: E402, F401
import torch  # noqa: E402
import torch.distributed.checkpoint  # noqa: E402
import torch.distributed.fsdp  # noqa: E402
from transformers import AutoTokenizer, LlamaForCausalLM  # noqa: E402, F401

import stratagem.cli.main  # noqa: E402
import stratagem.runs.run  # noqa: E402, F401

torch.set_num_threads(1)
gc.freeze()
gc.enable()
