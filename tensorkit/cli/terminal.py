"""What the command shows while it runs."""

from __future__ import annotations

import sys
from typing import Any

from tensorkit.batch.outcomes import shown
from tensorkit.system.extras import require


class Terminal:
    """Lines on stderr, above a progress bar if that is a terminal."""

    def __init__(self, unit: str = "", quiet: bool = True) -> None:
        self._unit = unit
        self._wants_bar = not quiet and sys.stderr is not None and sys.stderr.isatty()
        self._bar: Any = None

    def say(self, line: str) -> None:
        if self._bar is None:
            print(shown(line), file=sys.stderr)
        else:
            self._bar.write(shown(line), file=sys.stderr)

    def advance(self, done: int, total: int, first: int = 0) -> None:
        """`first` were done without work, and must not count towards the rate."""
        if self._wants_bar:
            self._wants_bar = False
            try:
                tqdm = require("tqdm", "the progress bar").tqdm
            except ImportError:  # a job on .npy files needs no other extra, and can go without
                return
            self._bar = tqdm(total=total, initial=first, unit=self._unit, leave=False, dynamic_ncols=True)
        if self._bar is not None:
            self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
