"""For tools/drivers: runs conformance cases on OpenCL, and goes on after a case that crashes the driver.

    python tools/conformance.py PYTHON RUNNER.py [ITS ARGUMENTS]

PYTHON starts an interpreter on the driver. The runner has `main()`, which calls `check(tk, case)` for each
case, a dict with an "id". A journal of the cases lets a new process skip those that an earlier one began.
"""

import importlib.util
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

BEGUN, PASSED = "begun", "passed"


def read(journal: Path) -> dict[str, str]:
    """The last word on each case."""
    return dict(map(json.loads, journal.read_text(encoding="utf-8").splitlines()))


def work(journal: Path, path: str, arguments: list[str]) -> None:
    from tensorkit.backends.opencl.runtime import device

    device.current().specialises = True  # the kernel forms that a GPU gets
    spec = importlib.util.spec_from_file_location("runner", path)
    assert spec
    assert spec.loader
    runner: Any = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(runner)
    check, earlier = runner.check, read(journal)

    def note(case: dict[str, Any], outcome: str) -> None:
        with journal.open("a", encoding="utf-8") as file:
            print(json.dumps([case["id"], outcome]), file=file)

    def journaled(tk: Any, case: dict[str, Any]) -> None:
        if case["id"] in earlier:
            return
        note(case, BEGUN)
        try:
            check(tk, case)
        except Exception as error:
            note(case, f"{type(error).__name__}: {error}"[:500])
        else:
            note(case, PASSED)

    runner.check = journaled
    sys.argv = [path, "--backend", "opencl", *arguments]
    runner.main()


def supervise(python: str, arguments: list[str]) -> int:
    crashes: dict[str, int] = {}
    with tempfile.TemporaryDirectory() as folder:
        journal = Path(folder, "journal")
        journal.touch()
        command = [python, __file__, "--journal", str(journal), *arguments]
        while status := subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
            begun = [
                case for case, outcome in read(journal).items() if outcome == BEGUN and case not in crashes
            ]
            if not begun:
                print(f"the runner ended with status {status}, outside any case")
                return 1
            crashes[begun[0]] = status
        outcomes = read(journal)
    failures = {case: outcome for case, outcome in outcomes.items() if outcome not in (BEGUN, PASSED)}
    for case, outcome in failures.items():
        print(f"{case}: {outcome}")
    for case, status in crashes.items():
        print(f"{case}: crashed with status {status}")
    passed = list(outcomes.values()).count(PASSED)
    print(f"{passed} passed, {len(failures)} failed, {len(crashes)} crashed")
    return int(passed == 0 or passed < len(outcomes))


if __name__ == "__main__":
    if sys.argv[1] == "--journal":
        work(Path(sys.argv[2]), sys.argv[3], sys.argv[4:])
    else:
        sys.exit(supervise(sys.argv[1], sys.argv[2:]))
