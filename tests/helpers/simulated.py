"""For `.ci/oclgrind`: a pytest plugin that notes the kernels launched, and a script that checks the notes."""

import re
import sys
from pathlib import Path

from tensorkit.backends.opencl.runtime import device, launch, programs


def every_kernel():
    """As "file.kernel". A file that others include counts through each of them."""
    texts = {
        f"{path.parent.name}/{path.stem}": path.read_text(encoding="utf-8")
        for path in programs.FOLDER.glob("*/*.cl")
    }
    included = {name for text in texts.values() for name in re.findall(r'#include "([\w/]+)\.cl"', text)}
    return {
        f"{file}.{name}"
        for file in texts.keys() - included
        for name in re.findall(r"(?m)^(?:__)?kernel\b[^;{]*?\bvoid\s+(\w+)", programs.source(file))
    }


def pytest_addoption(parser):
    parser.addoption("--share", default="0/1", help="i/n: run every nth test, from the ith on")
    parser.addoption("--launched", type=Path, help="the file for the names of the kernels")


def pytest_collection_modifyitems(config, items):
    first, step = map(int, config.getoption("share").split("/"))
    items[:] = items[first::step]


def pytest_configure(config):
    assert device.current().found.platform == "Oclgrind"
    names, into = set(), launch.Launch.into

    def noting(self, *buffers):
        into(self, *buffers)
        names.add(self._kernel.name)

    launch.Launch.into = noting
    config.add_cleanup(lambda: config.getoption("launched").write_text("\n".join(names)))


if __name__ == "__main__":
    missing = every_kernel().difference(*(Path(name).read_text().split() for name in sys.argv[1:]))
    if missing:
        sys.exit(
            f"never launched: {', '.join(sorted(missing))}. Add cases to tests/opencl/test_opencl_tour.py"
        )
    print(f"all {len(every_kernel())} kernels were launched")
