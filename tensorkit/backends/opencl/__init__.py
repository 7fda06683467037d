"""The OpenCL kernels: each module binds a family's plans to the programs in opencl/.

Importing this package touches no driver. `launch.py` shows how to add a kernel.
"""

from tensorkit.backends.opencl import box_blur as box_blur
from tensorkit.backends.opencl import color as color
from tensorkit.backends.opencl import conv as conv
from tensorkit.backends.opencl import counting as counting
from tensorkit.backends.opencl import elementwise as elementwise
from tensorkit.backends.opencl import fused as fused
from tensorkit.backends.opencl import gather as gather
from tensorkit.backends.opencl import layout as layout
from tensorkit.backends.opencl import matmul as matmul
from tensorkit.backends.opencl import median as median
from tensorkit.backends.opencl import morphology as morphology
from tensorkit.backends.opencl import pool as pool
from tensorkit.backends.opencl import random as random
from tensorkit.backends.opencl import reduce as reduce
from tensorkit.backends.opencl import resample as resample
from tensorkit.backends.opencl import resize as resize
from tensorkit.backends.opencl import warp as warp
from tensorkit.backends.opencl.backend import BACKEND as BACKEND
