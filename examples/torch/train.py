"""Fits a line with data-parallel training, as a check that a gang can all-reduce.

It takes everything from torchrun, which takes everything from berth.
"""

import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

FEATURES = 8
STEPS = 60


def train(rank: int) -> tuple[torch.Tensor, float, float]:
    """Returns the weights, and the loss at the first and the last step."""
    truth = torch.arange(FEATURES, dtype=torch.float32).unsqueeze(1)
    # Each rank has its own noisy data, so weights agree only if gradients are shared.
    torch.manual_seed(rank)
    inputs = torch.randn(256, FEATURES)
    targets = inputs @ truth + 0.1 * torch.randn(256, 1)

    model = DistributedDataParallel(torch.nn.Linear(FEATURES, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses: list[float] = []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), targets)
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    return weights, losses[0], losses[-1]


def main() -> None:
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    weights, first, last = train(rank)
    gathered = [torch.empty_like(weights) for _ in range(size)]
    dist.all_gather(gathered, weights)
    dist.destroy_process_group()

    if not last < first / 100:
        sys.exit(f"rank {rank}: the loss went from {first:.3f} to {last:.3f}")
    if not all(torch.equal(weights, other) for other in gathered):
        sys.exit(f"rank {rank}: the ranks' weights differ")
    print(f"rank {rank} of {size}: weights agree; loss {first:.3f} -> {last:.3f}")


if __name__ == "__main__":
    main()
