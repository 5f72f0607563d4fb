# Lightning on two pods, with no launcher. One rank's data asks for a weight of 2 and the other's for 4, so both learn 3.
name: lightning
framework: pytorch
replicas: 2
image: pytorchlightning/pytorch_lightning:latest
resources: {cpu: 500m, memory: 2Gi}
command: python train.py
files:
  train.py: |
    import os

    import torch
    from pytorch_lightning import LightningModule, Trainer


    class Mean(LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.zeros(1))

        def training_step(self, batch):
            return ((self.weight - batch) ** 2).mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.25)


    model = Mean()
    trainer = Trainer(
        num_nodes=int(os.environ["PET_NNODES"]), devices=1, strategy="ddp", max_epochs=20, barebones=True
    )
    trainer.fit(model, torch.utils.data.DataLoader(torch.tensor([2.0, 4.0])))
    print(f"rank {trainer.global_rank} of {trainer.world_size}: the weight is {model.weight.item():.1f}")
