"""Places where a stand-in waits for as long as the test keeps a file in `gates/`."""

import time
from pathlib import Path


def pass_gate(worker: Path, name: str) -> None:
    gate = worker / "gates" / name
    if gate.exists():
        gate.with_suffix(".reached").touch()
    while gate.exists():
        time.sleep(0.02)
