"""Writes a repository of small PyTorch models into a folder, with PyTorch's own answers on the CPU beside it."""

import json
import sys
import warnings
from pathlib import Path

import torch
from torch import nn

ROWS = 7
VOCABULARY = 100


class Mixed(nn.Module):
    """A convolution, a table and a matrix product, and a tensor that is made on the input's device."""

    def __init__(self) -> None:
        super().__init__()
        self.pixels = nn.Sequential(nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.AdaptiveAvgPool2d(1))
        self.words = nn.Embedding(VOCABULARY, 32)
        self.head = nn.Linear(32, 16)

    def forward(self, images: torch.Tensor, input_ids: torch.Tensor) -> dict[str, torch.Tensor]:
        places = torch.arange(32, device=images.device) / 32
        return {"y": self.head(self.pixels(images).flatten(1) + self.words(input_ids).mean(1) + places)}


class Hungry(nn.Module):
    def forward(self, exponent: torch.Tensor) -> torch.Tensor:
        scratch = torch.empty(1 << int(exponent.max()), dtype=torch.uint8, device=exponent.device)
        return exponent + scratch[0].zero_().float()


def place(name: str, file: str, settings: str = "") -> Path:
    (folder / "models" / name / "1").mkdir(parents=True)
    (folder / "models" / name / "model.yaml").write_text(f"batching: {{max_batch_size: 8}}\n{settings}")
    return folder / "models" / name / "1" / file


def export(model: nn.Module, inputs: tuple[torch.Tensor, ...]) -> torch.export.ExportedProgram:
    rows = torch.export.Dim("rows", max=1024)
    return torch.export.export(model, inputs, dynamic_shapes=[{0: rows}, {0: rows}])


warnings.simplefilter("ignore")
torch.manual_seed(0)
folder = Path(sys.argv[1])
folder.mkdir()
model, images, ids = Mixed().eval(), torch.randn(ROWS, 3, 16, 16), torch.randint(VOCABULARY, (ROWS, 8))
with torch.no_grad():
    tensors = {"images": images, "input_ids": ids, "y": model(images, ids)["y"]}
known = {name: {"shape": each.shape, "values": each.flatten().tolist()} for name, each in tensors.items()}
(folder / "known.json").write_text(json.dumps({**known, "vocabulary": VOCABULARY}))

exported = export(model, (images, ids))
for precision in ("tf32", "fp32", "fp16"):
    torch.export.save(exported, place(f"export-{precision}", "model.pt2", f"precision: {precision}"))
torch.jit.trace(model, (images, ids), strict=False).save(place("trace", "model.pt"))
declared = "load: {inputs: [{name: exponent, dtype: int64, shape: [-1]}], outputs: [{name: y, dtype: float32}]}"
torch.jit.script(Hungry()).save(place("hungry", "model.pt", declared))
if torch.cuda.is_available():
    exported = export(model.cuda(), (images.cuda(), ids.cuda()))
    torch.export.save(exported, place("saved-on-gpu", "model.pt2", "device: cpu"))
print("written", json.dumps({"version": torch.__version__, "python": sys.executable}))
