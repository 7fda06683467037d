"""The four headline ops on everyday jobs, beside OpenCV, TensorFlow, PyTorch, torch.compile and jax.jit."""

import sys

from harness.cases import Case
from harness.libraries import MODULES
from harness.report import main

HD, MASK = (1, 1080, 1920, 3), (1, 2048, 2048, 1)
FEATURES, VOLUME = (2, 32, 64, 64, 32), (1, 160, 160, 160, 1)

CASES = [
    Case("resize RGB 1080p to 720p", "resize", HD, size=(720, 1280)),
    Case("resize RGB 1080p to 720p, uint8", "resize", HD, "uint8", size=(720, 1280)),
    Case("resize RGB 600x800 to 1080x1440", "resize", (1, 600, 800, 3), size=(1080, 1440)),
    Case("resize 4x64x64x128 by 2", "resize", (4, 64, 64, 128), size=(128, 128)),
    Case(
        "resize 8x160x160x3 to 384, with gradient", "resize", (8, 160, 160, 3), gradient=True, size=(384, 384)
    ),
    Case(
        "resize 4x64x64x128 by 2, with gradient", "resize", (4, 64, 64, 128), gradient=True, size=(128, 128)
    ),
    Case("warp RGB 1080p, projective", "warp", HD, tilt=0.05),
    Case("warp RGB 1080p, projective, uint8", "warp", HD, "uint8", tilt=0.05),
    Case("warp 32x224x224x3 by 30 degrees", "warp", (32, 224, 224, 3), degrees=30),
    Case("warp a 2048x2048 mask, nearest", "warp", MASK, interpolation="nearest"),
    Case("warp 4x384x384x3, with both gradients", "warp", (4, 384, 384, 3), gradient=True, tilt=0.05),
    Case("dilate RGB 1080p, 5x5", "dilate", HD, window=5),
    Case("dilate 2048x2048, flat 15x15", "dilate", MASK, window=15, flat=True),
    Case("dilate 2048x2048, flat 15x15, uint8", "dilate", MASK, "uint8", window=15, flat=True),
    Case("dilate 4x128x128x32, 3x3", "dilate", (4, 128, 128, 32)),
    Case("dilate 4x128x128x32, 3x3, with both gradients", "dilate", (4, 128, 128, 32), gradient=True),
    Case("pool 2x32x64x64x32 by 2", "pool", FEATURES, window=2, stride=2),
    Case("pool 160x160x160, 3x3x3", "pool", VOLUME),
    Case("pool 2x32x64x64x32 by 2, with gradient", "pool", FEATURES, gradient=True, window=2, stride=2),
    Case("pool 160x160x160, 3x3x3, with gradient", "pool", VOLUME, gradient=True),
]

if __name__ == "__main__":
    sys.exit(main(CASES, __doc__, least=1, rounds=7, seconds=0.06, peers=list(MODULES)))
