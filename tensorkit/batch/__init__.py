"""Jobs on folders of images and on volumes larger than memory. Needs the `batch` extra.

The `tensorkit` command runs these same functions.
"""

from tensorkit.batch.align import align_images
from tensorkit.batch.arrays import map_windowed
from tensorkit.batch.color_steps import Grey, Strip, Threshold
from tensorkit.batch.images import process_images
from tensorkit.batch.outcomes import Outcome, Report, UsageError
from tensorkit.batch.steps import Blur, Closing, Dilate, Erode, Median, Opening, Resize, Rotate
from tensorkit.batch.volume_steps import AvgPool, Blur3d, MaxPool, Resize3d
from tensorkit.batch.volumes import process_volume

__all__ = [
    "AvgPool",
    "Blur",
    "Blur3d",
    "Closing",
    "Dilate",
    "Erode",
    "Grey",
    "MaxPool",
    "Median",
    "Opening",
    "Outcome",
    "Report",
    "Resize",
    "Resize3d",
    "Rotate",
    "Strip",
    "Threshold",
    "UsageError",
    "align_images",
    "map_windowed",
    "process_images",
    "process_volume",
]
