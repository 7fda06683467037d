"""The projective warp and sampling."""

from tensorkit.backends.numpy.warp import sampling as sampling
from tensorkit.backends.numpy.warp import transform as transform
