"""Runs ResNet-50 and BERT-base in plain PyTorch, and prints the pace of each at its best batch size.

As on ONNX Runtime, inputs come from the host's memory and answers go back to it, and float32 uses TF32.
"""

import json
import sys
import time

import torch
from torch import nn


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, size, stride, size // 2)


class Bottleneck(nn.Module):
    def __init__(self, channels: int, width: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            convolution(channels, width, 1),
            nn.ReLU(inplace=True),
            convolution(width, width, 3, stride),
            nn.ReLU(inplace=True),
            convolution(width, 4 * width, 1),
        )
        self.shortcut = nn.Identity() if channels == 4 * width else convolution(channels, 4 * width, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.branch(x).add_(self.shortcut(x)).relu_()


def resnet_50() -> nn.Module:
    layers = [convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    channels = 64
    for stage, blocks in enumerate([3, 4, 6, 3]):
        for block in range(blocks):
            layers.append(Bottleneck(channels, 64 << stage, 2 if stage > 0 and block == 0 else 1))
            channels = 256 << stage
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


class BertBase(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = [nn.TransformerEncoderLayer(768, 12, 3072, activation="gelu", batch_first=True) for _ in range(12)]
        self.encoder = nn.Sequential(nn.Embedding(30522, 768), nn.LayerNorm(768), *layers)
        self.pooler = nn.Linear(768, 768)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.pooler(self.encoder(ids)[:, 0]).tanh()


def measure(variant: str, device: str, sizes: list[int], seconds: float) -> dict[str, float]:
    dtype = torch.float16 if variant.endswith("fp16") else torch.float32
    takes_images = variant.startswith("resnet")
    with torch.device(device):
        model = (resnet_50() if takes_images else BertBase()).to(dtype).eval()

    def pace_at(rows: int, duration: float) -> dict[str, float]:
        batch = torch.randn(rows, 3, 224, 224) if takes_images else torch.randint(30522, (rows, 128))

        def run() -> None:
            inputs = batch.to(device)
            model(inputs.to(dtype) if takes_images else inputs).cpu()

        run()
        start, runs = time.time(), 0
        while time.time() < start + duration:
            run()
            runs += 1
        end = time.time()
        return {"rows": rows, "rowsPerSecond": rows * runs / (end - start), "start": start * 1000, "end": end * 1000}

    best = max(sizes, key=lambda rows: pace_at(rows, seconds / 6)["rowsPerSecond"])
    return pace_at(best, seconds)


order = json.loads(sys.argv[1])
torch.set_float32_matmul_precision("high" if order["device"] == "cuda" else "highest")
with torch.inference_mode():
    for name in order["variants"]:
        print(name, json.dumps(measure(name, order["device"], order["sizes"], order["seconds"])), flush=True)
