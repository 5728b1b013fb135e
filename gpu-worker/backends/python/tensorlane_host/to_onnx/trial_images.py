"""Draws the images on which an export is compared with its original."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

EXIF_ORIENTATION, TURNED_RIGHT = 0x0112, 6


def write_trial_images(folder: Path) -> list[str]:
    """They differ in size, proportions, format and colour mode. Returns their paths."""
    sideways = Image.Exif()
    sideways[EXIF_ORIENTATION] = TURNED_RIGHT
    images = {
        "landscape.jpg": (scene(640, 480, 0), {}),
        "portrait.png": (scene(333, 501, 1).convert("RGBA"), {}),
        "sideways.jpg": (scene(1203, 700, 2).rotate(90, expand=True), {"exif": sideways}),
        "small-gray.png": (scene(151, 90, 3).convert("L"), {}),
    }
    for name, (image, options) in images.items():
        image.save(folder / name, **options)
    return [str(folder / name) for name in images]


def scene(width: int, height: int, seed: int) -> Any:
    """A stop sign and a clock before a mottled sky and ground. Models know both, so their answers are not near ties."""
    random = np.random.default_rng(seed)
    sky = np.where(np.arange(12)[:, None, None] < 7, (120, 170, 230), (80, 130, 60))
    ground = (sky + random.normal(0, 14, (12, 16, 3))).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(ground).resize((width, height), Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(image)
    radius = min(width, height) // 5
    sign, clock = [(int(width * x), int(height * random.uniform(0.3, 0.5))) for x in random.permutation([0.27, 0.73])]

    for x, y in (sign, clock):
        draw.line([(x, y), (x, height)], (90, 90, 95), radius // 7)
    draw.regular_polygon((*sign, radius), 8, fill=(200, 25, 35), outline="white", width=radius // 15)
    draw.text(sign, "STOP", "white", ImageFont.load_default(radius * 0.6), "mm")
    draw.circle(clock, radius * 0.8, "ivory", "black", radius // 10)
    for hour in range(1, 13):
        angle = hour * np.pi / 6
        place = (clock[0] + radius * 0.56 * np.sin(angle), clock[1] - radius * 0.56 * np.cos(angle))
        draw.text(place, str(hour), "black", ImageFont.load_default(radius * 0.18), "mm")
    hands = [
        (clock[0] - radius * 0.25, clock[1] - radius * 0.2),
        clock,
        (clock[0] + radius * 0.3, clock[1] - radius * 0.35),
    ]
    draw.line(hands, "black", radius // 18)

    grain = random.normal(0, 4, (height, width, 3))
    return Image.fromarray((np.asarray(image.filter(ImageFilter.SMOOTH)) + grain).clip(0, 255).astype(np.uint8))
