# Accelerate on two pods. One rank's data asks for a weight of 2 and the other's for 4, so both learn 3.
name: accelerate
framework: pytorch
replicas: 2
image: huggingface/accelerate:cpu-release-1.13.0
resources: {cpu: 500m, memory: 2Gi}
# With GPUs, put `--multi_gpu` in the place of `--cpu`.
command: >-
  accelerate launch --cpu --num_machines $PET_NNODES --num_processes $WORLD_SIZE --machine_rank $NODE_RANK
  --main_process_ip $MASTER_ADDR --main_process_port $MASTER_PORT train.py
files:
  train.py: |
    import torch
    from accelerate import Accelerator

    accelerator = Accelerator()
    model = torch.nn.Linear(1, 1, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.25)
    data = torch.utils.data.DataLoader(torch.tensor([2.0, 4.0]))
    model, optimizer, data = accelerator.prepare(model, optimizer, data)
    for _ in range(20):
        for batch in data:
            optimizer.zero_grad()
            accelerator.backward(((model(torch.ones_like(batch)) - batch) ** 2).mean())
            optimizer.step()
    weight = accelerator.unwrap_model(model).weight.item()
    print(f"rank {accelerator.process_index} of {accelerator.num_processes}: the weight is {weight:.1f}")
    accelerator.end_training()
