"""Draws Lightning's progress bar for three epochs, and then stops a quarter into a bar of tqdm's."""

import time

import lightning
import torch
from tqdm import tqdm


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch):
        self.log("train_loss", 0.5**self.current_epoch, prog_bar=True)
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


trainer = lightning.Trainer(max_epochs=3, logger=False, enable_checkpointing=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(8, 1)))

for item in tqdm(range(400), desc="scoring", mininterval=0):
    time.sleep(600 if item == 100 else 0.01)
