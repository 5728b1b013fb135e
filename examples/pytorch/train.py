"""Trains a small network to tell whether a point lies inside the unit circle, and exports it for serving."""

from pathlib import Path

import torch
from torch import nn


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 2))

    def forward(self, point: torch.Tensor) -> torch.Tensor:
        return self.layers(point)


torch.manual_seed(0)
model = Classifier()
points = torch.randn(2000, 2)
is_inside = (points.norm(dim=1) < 1).long()
optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
for _ in range(200):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(points), is_inside).backward()
    optimizer.step()

# Without dynamic_shapes, the export would take two rows at a time, and the server would split and pad to that.
exported = torch.export.export(model.eval(), (torch.zeros(2, 2),), dynamic_shapes=[{0: torch.export.Dim("rows")}])
version = Path("models/circle/1")
version.mkdir(parents=True, exist_ok=True)
torch.export.save(exported, version / "model.pt2")
