"""Fits a batch of full-covariance Gaussians with torch.distributions."""

import timing
import torch
from torch.distributions import MultivariateNormal


def fit(batch: int = 1024, size: int = 32, steps: int = 20) -> float:
    mixing = torch.randn(batch, size, size, device=timing.DEVICE) / size**0.5
    samples = torch.randn(16, batch, 1, size, device=timing.DEVICE).matmul(mixing).squeeze(-2)
    identity = torch.eye(size, device=timing.DEVICE)
    root = identity.repeat(batch, 1, 1).requires_grad_()
    optimizer = torch.optim.SGD([root], lr=0.02 * batch)
    for _ in range(steps):
        model = MultivariateNormal(0 * identity[0], root @ root.mT + 0.1 * identity)
        loss = -model.log_prob(samples).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()


if __name__ == "__main__":
    timing.compare(fit, rounds=49)  # at this size the host sets the pace, and its times scatter
