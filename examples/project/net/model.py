"""A small network, and the curve that it is to learn."""

import torch


def network() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(1, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))


def batch(size: int) -> tuple[torch.Tensor, torch.Tensor]:
    inputs = torch.rand(size, 1) * 6 - 3
    return inputs, torch.sin(inputs)
