"""How each other library does the jobs of `cases.py`, at its fastest. `job` gives None if it cannot."""
