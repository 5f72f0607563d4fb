#!/bin/bash
# The usual way to start torchrun under Slurm. From this folder:
#   regatta sbatch --image pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime --code . torchrun.sbatch
#SBATCH --job-name=all-reduce
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --mem=2G
#SBATCH --time=10
#SBATCH --output=%x-%j.out

nodes=($(scontrol show hostnames "$SLURM_JOB_NODELIST"))

srun --kill-on-bad-exit=1 torchrun --nnodes "$SLURM_NNODES" --nproc-per-node 1 \
    --rdzv-id "$SLURM_JOB_ID" --rdzv-backend c10d --rdzv-endpoint "${nodes[0]}:29500" allreduce.py
