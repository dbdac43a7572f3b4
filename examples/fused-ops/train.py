"""Trains a small network with DistributedDataParallel, under `hpcbuild launch`, under torchrun, or alone."""

import argparse
import os

import torch
import torch.distributed as dist
from fused_ops import bias_relu


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = torch.nn.Linear(8, 64, bias=False)
        self.bias = torch.nn.Parameter(torch.zeros(64))
        self.output = torch.nn.Linear(64, 1)

    def forward(self, inputs):
        return self.output(bias_relu(self.hidden(inputs), self.bias))


def join_job(device_type):
    """Join the other ranks, and return the device of this one."""
    device, backend = torch.device("cpu"), "gloo"
    if device_type == "cuda":
        device, backend = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0"))), "nccl"
        torch.cuda.set_device(device)
    if "WORLD_SIZE" in os.environ:
        dist.init_process_group(backend)  # reads MASTER_ADDR, MASTER_PORT, RANK and WORLD_SIZE
    else:
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    return device


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--steps", type=int, default=200)
    arguments = parser.parse_args()
    device = join_job(arguments.device)

    torch.manual_seed(dist.get_rank())  # each rank has its own data
    inputs = torch.randn(256, 8, device=device)
    targets = inputs.abs().sum(1, keepdim=True)
    network = torch.nn.parallel.DistributedDataParallel(Network().to(device))
    optimizer = torch.optim.SGD(network.parameters(), lr=0.02)
    losses = []
    for _ in range(arguments.steps):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(network(inputs), targets)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())

    checksum = sum(parameter.sum().item() for parameter in network.parameters())
    rank = f"rank {dist.get_rank()} of {dist.get_world_size()}"
    print(f"{rank}: loss {losses[0]:.3f} -> {losses[-1]:.3f}, weights {checksum:.6f}\n", end="")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
