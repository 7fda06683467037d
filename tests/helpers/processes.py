"""Running a script in a process of its own, for tests that change or watch the whole process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import tensorkit as tk

# `work()` is large enough to use 16 threads, and checks its own result.
PRELUDE = """
import os, sys, threading, time
import numpy as np

image = np.arange(512 * 1024, dtype="float32").reshape(512, 1024, 1)
enlarged = image.repeat(2, 0)

def work():
    import tensorkit as tk
    with tk.use_backend("cpu"):
        assert np.array_equal(tk.image.resize_nearest_neighbor(image, (1024, 1024)).numpy(), enlarged)

def threads():
    return len(os.listdir("/proc/self/task"))

def reaches(count):
    # Whether the process comes to have that many threads. No op waits for its workers to start.
    for _ in range(2000):
        if threads() == count:
            time.sleep(0.05)
            if threads() == count:
                return True
        time.sleep(0.01)
    return False

def in_child(f):
    import signal, traceback
    pid = os.fork()
    if not pid:
        signal.alarm(240)
        try:
            f()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0, "the child failed or hung"
"""


def run_python(script, **variables):
    """What a script prints after PRELUDE. It must succeed."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "GOMP_", "TENSORKIT_NUM"))}
    path = os.pathsep.join([str(Path(tk.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])])
    done = subprocess.run(
        [sys.executable, "-P", "-c", PRELUDE + textwrap.dedent(script)],
        env={**inherited, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1", **variables},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout.strip()
