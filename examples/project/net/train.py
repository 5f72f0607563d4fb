"""Trains on any number of ranks, and goes on from its checkpoint if it has one.

regatta run --image IMAGE --code . --outputs out --checkpoints --framework pytorch --replicas 2 -- torchrun -m net.train
"""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

from net.model import batch, network

EPOCHS = 100
STEPS_PER_EPOCH = 5


def main() -> None:
    dist.init_process_group("gloo")
    is_leader = dist.get_rank() == 0
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)

    checkpoint = Path(os.environ["REGATTA_CHECKPOINT_DIR"]) / "last.pt"
    first_epoch = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        first_epoch = saved["epoch"] + 1
        print(f"rank {dist.get_rank()} resumes at epoch {first_epoch}")

    shared = torch.nn.parallel.DistributedDataParallel(model)
    for epoch in range(first_epoch, EPOCHS):
        for _ in range(STEPS_PER_EPOCH):
            inputs, targets = batch(256)
            loss = torch.nn.functional.mse_loss(shared(inputs), targets)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        if is_leader:
            # A rename replaces the old checkpoint all at once.
            draft = checkpoint.with_suffix(".draft")
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}, draft)
            draft.replace(checkpoint)
            print(f"epoch={epoch} loss={loss.item():.4f}")
        # The network is so small that there would be no time to try a preemption.
        time.sleep(0.2)

    if is_leader:
        Path("out").mkdir(exist_ok=True)
        torch.save(model.state_dict(), "out/model.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
