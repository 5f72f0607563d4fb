"""Trains until Lightning has requeued the job, and then for one more epoch."""

import os
import time

import torch
from pytorch_lightning import LightningModule, Trainer


class Mean(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.first_epoch = None

    def training_step(self, batch):
        if self.first_epoch is None:
            self.first_epoch = self.current_epoch
            print(f"rank {self.global_rank} begins at epoch {self.first_epoch} with {self.weight.item():.1f}")
        if "SLURM_RESTART_COUNT" in os.environ:
            self.trainer.should_stop = True
        elif self.current_epoch == 20:
            # Lightning's handler waits for the other ranks, so all have to get the signal within one step.
            print(f"rank {self.global_rank} has learnt")
            time.sleep(600)
        return ((self.weight - batch) ** 2).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.25)


trainer = Trainer(
    default_root_dir=os.environ["REGATTA_CHECKPOINT_DIR"],
    num_nodes=2,
    devices=1,
    strategy="ddp",
    max_epochs=-1,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(Mean(), torch.utils.data.DataLoader(torch.tensor([2.0, 4.0])))
