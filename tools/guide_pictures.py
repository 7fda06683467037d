"""Make the pictures of docs/images.md, from photos that come with scikit-image.

pip install pillow scikit-image
python tools/guide_pictures.py [FOLDER]
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
from PIL import Image, ImageDraw, ImageFont

from tensorkit import image

SIDE, GAP, CAPTION = 160, 6, 20
Panels = dict[str, Any]


def strip(panels: Panels) -> Image.Image:
    """The panels side by side, each over its caption. Small ones are enlarged without smoothing."""
    sheet = Image.new("RGB", (len(panels) * (SIDE + GAP) - GAP, SIDE + CAPTION), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(13)
    for i, (caption, pixels) in enumerate(panels.items()):
        left = i * (SIDE + GAP)
        sheet.paste(Image.fromarray(image.resize(pixels, (SIDE, SIDE), "nearest").numpy()), (left, 0))
        pen.text((left + SIDE // 2, SIDE + 3), caption, "black", font, anchor="ma")
    return sheet


def resizing() -> Panels:
    y, x = np.mgrid[:640, :640] - 319.5
    rings = np.where(np.hypot(x, y) % 40 < 1.5, 0, 255).astype(np.uint8)

    def shown(pixels: Any) -> np.ndarray:
        """Shrunk lines are faint, so the contrast is raised."""
        return (255 - 4 * (255 - np.asarray(pixels, int))).clip(0, 255).astype(np.uint8)

    return {
        "a corner of the input": rings[:SIDE, :SIDE],
        "antialias=False": shown(image.resize(rings, (80, 80), antialias=False)),
        "bilinear": shown(image.resize(rings, (80, 80))),
        "bicubic": shown(image.resize(rings, (80, 80), "bicubic")),
        "area": shown(image.resize(rings, (80, 80), "area")),
    }


def morphology() -> Panels:
    photo = image.resize(skimage.data.camera()[50:370, 100:420], (SIDE, SIDE))
    ops = (image.dilate, image.erode, image.opening, image.closing)
    return {"input": photo} | {op.__name__: op(photo, image.disk(3)) for op in ops}


def warps() -> Panels:
    photo = image.resize(skimage.data.astronaut(), (SIDE, SIDE))
    square = [(0, 0), (159, 0), (159, 159), (0, 159)]
    leaning = image.homography_matrix(square, [(40, 25), (119, 25), (155, 145), (4, 145)])
    return {
        "input": photo,
        "gaussian_blur, sigma 2": image.gaussian_blur(photo, 2),
        "rotate by 20": image.rotate(photo, 20),
        "with reflect fill": image.rotate(photo, 20, fill_mode="reflect"),
        "homography_matrix": image.transform(photo, leaning, "bilinear", dtype="uint8"),
    }


def lens() -> Panels:
    scene = image.resize(skimage.data.astronaut(), (SIDE, SIDE)).numpy().copy()
    scene[10::20] = scene[:, 10::20] = 255
    centre = (SIDE - 1) / 2
    offset = image.grid((SIDE, SIDE)).numpy() - centre

    def shrinking(offset: np.ndarray) -> np.ndarray:
        return np.asarray(1 - 0.12 * (offset**2).sum(-1, keepdims=True) / (0.625 * SIDE) ** 2)

    ideal = offset
    for _ in range(20):  # the lens is the inverse of its correction
        ideal = offset / shrinking(np.clip(ideal, -SIDE * 0.7, SIDE * 0.7))
    taken = image.sample(scene, centre + ideal, "cubic")
    tile = image.resize(skimage.data.astronaut()[30:190, 140:300], (8, 8))
    repeated = [1 / 10, 0, -4.5, 0, 1 / 10, -4.5, 0, 0]
    return {
        "through the lens": taken,
        "corrected": image.sample(taken, centre + offset * shrinking(offset), "cubic"),
    } | {
        f'8x8 pixels, "{mode}"': image.transform(
            tile, repeated, "linear", mode, 0, (SIDE, SIDE), dtype="uint8"
        )
        for mode in ("periodic", "wrap")
    }


def elastic() -> Panels:
    coins = image.resize(skimage.data.coins()[160:300, 80:220], (SIDE, SIDE))
    labels, count = image.label(
        image.opening(image.closing(coins.numpy() > 100, image.disk(3)), image.disk(3))
    )
    colours = np.random.default_rng(3).integers(70, 256, (int(count) + 1, 3), np.uint8)
    colours[0] = 0
    noise = np.random.default_rng(0).normal(size=(6, 6, 2))
    positions = image.grid((SIDE, SIDE)) + 5 * image.resize(noise, (SIDE, SIDE), "bicubic")
    return {
        "image": coins,
        "labels": colours[labels.numpy()],
        "deformed image": image.sample(coins, positions, fill_mode="reflect"),
        "deformed labels": colours[image.sample(labels, positions, "nearest", "reflect").numpy()],
    }


def cells() -> Panels:
    """The guide's example, which makes up its own cells."""
    rng = np.random.default_rng(0)
    centres = 18 + 25 * np.indices((6, 6)) + rng.integers(-5, 6, (2, 6, 6))
    field = np.ones((SIDE, SIDE), bool)
    field[*centres] = False
    noisy = rng.normal(np.where(image.distance_transform(field) < 10, 170, 60), 35)
    mask = image.median_filter(noisy, 5) > 115
    distances = image.distance_transform(mask).numpy()
    regions, touching = image.label(mask)
    cores, count = image.label(distances > 7.5, connectivity=2)
    colours = rng.integers(70, 256, (int(count) + 1, 3), np.uint8)
    colours[0] = 0
    behind = np.where(mask, 45, 0).astype(np.uint8)[..., None]
    return {
        "input": noisy.clip(0, 255).astype(np.uint8),
        f"label: {int(touching)} regions": colours[regions],
        "distance_transform": (255 * distances / distances.max()).astype(np.uint8),
        f"label: {int(count)} cores": np.maximum(colours[cores], behind),
    }


def main() -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "docs" / "pictures"
    strip(resizing()).convert("L").save(folder / "resizing.png", optimize=True)
    strip(cells()).quantize().save(folder / "cells.png", optimize=True)
    for make in (morphology, warps, lens, elastic):
        strip(make()).save(folder / f"{make.__name__}.jpg", quality=88)


if __name__ == "__main__":
    main()
