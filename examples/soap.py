"""Trains a small transformer to sort, with SOAP (pip install pytorch-optimizer)."""

from typing import Any

import timing
import torch
from pytorch_optimizer import SOAP
from torch import nn


class TimedSoap(SOAP):
    """Changes nothing but to time the two methods that factor."""

    seconds = 0.0

    def _timed(self, method: Any, *args: Any, **options: Any) -> Any:
        start, result, end = timing.now(), method(*args, **options), timing.now()
        self.seconds += end - start
        return result

    def get_orthogonal_matrix(self, *args: Any, **options: Any) -> Any:
        return self._timed(super().get_orthogonal_matrix, *args, **options)

    def get_orthogonal_matrix_qr(self, *args: Any, **options: Any) -> Any:
        return self._timed(super().get_orthogonal_matrix_qr, *args, **options)


def train(width: int = 128, layers: int = 2, steps: int = 41, length: int = 16) -> float:
    tokens = 32
    layer = nn.TransformerEncoderLayer(width, 4, 2 * width, dropout=0, batch_first=True)
    embedding = nn.Embedding(tokens * length, width)
    model = nn.Sequential(embedding, nn.TransformerEncoder(layer, layers), nn.Linear(width, tokens))
    optimizer = TimedSoap(model.to(timing.DEVICE).parameters())
    positions = tokens * torch.arange(length, device=timing.DEVICE)
    for _ in range(steps):
        numbers = torch.randint(tokens, (64, length), device=timing.DEVICE)
        loss = nn.functional.cross_entropy(model(numbers + positions).mT, numbers.sort().values)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print(f"{'':10} {optimizer.seconds:8.4f} s of it in updating the eigenbases")
    return loss.item()


if __name__ == "__main__":
    timing.compare(train, rounds=3)
