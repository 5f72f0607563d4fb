"""Rank 1 never comes to the second all-reduce, in which rank 0 then waits."""

import threading
import time

import torch
from torch import distributed


def load_batch():
    threading.Event().wait()


distributed.init_process_group("gloo")
distributed.all_reduce(torch.ones(1))
if distributed.get_rank() == 1:
    print("rank 1 loads", flush=True)
    load_batch()
time.sleep(3)
print("rank 0 reduces", flush=True)
distributed.all_reduce(torch.ones(1))
