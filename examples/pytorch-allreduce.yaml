# Two pods add up their ranks. It runs as a PyTorchJob where the Training Operator is installed, and as a Job elsewhere.
name: all-reduce
framework: pytorch
replicas: 2
image: pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
resources: {cpu: 500m, memory: 2Gi}
command: torchrun allreduce.py
files:
  allreduce.py: |
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    total = torch.tensor([dist.get_rank() + 1])
    dist.all_reduce(total)
    print(f"rank {dist.get_rank()} of {dist.get_world_size()}: the sum is {total.item()}")
    dist.destroy_process_group()
