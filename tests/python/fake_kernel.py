"""Moves the drives of a folder that stands in for a host, and clears its dead processes.

Usage: fake_kernel.py WORKER

The host is WORKER/host. What the kernel would not show of a drive lies in
WORKER/hidden/ADDRESS meanwhile. A write to sysfs has its effect before it returns, so
each `bind` and `unbind` has a lease, which holds the writer up.
"""

import fcntl
import os
import shutil
import signal
import sys
import time
from pathlib import Path

from gates import pass_gate

WORKER = Path(sys.argv[1])
HOST = WORKER / "host"
DRIVERS = HOST / "sys/bus/pci/drivers"
DEVICES = HOST / "sys/bus/pci/devices"


class Knob:
    """A file that only the kernel reads."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.descriptor = self.arm()

    def arm(self) -> int:
        fresh = WORKER / "knob"
        descriptor = os.open(fresh, os.O_RDONLY | os.O_CREAT, 0o644)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fresh.rename(self.path)
        return descriptor

    def has_writer(self) -> bool:
        return fcntl.fcntl(self.descriptor, fcntl.F_GETLEASE) == fcntl.F_UNLCK

    def take(self) -> str:
        """Lets the writer go on, and returns its line. One that was killed has none."""
        written, self.descriptor = self.descriptor, self.arm()
        fcntl.fcntl(written, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        while True:
            try:
                # It is granted once nobody has the file open for writing.
                fcntl.fcntl(written, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                with open(written) as file:
                    return file.read().strip()
            except BlockingIOError:
                time.sleep(0.002)


def unbind(address: str, driver: str) -> None:
    link = DEVICES / address / "driver"
    assert link.readlink().name == driver, f"{driver} does not have {address}"
    if driver == "nvme":
        (controller,) = (DEVICES / address).resolve().glob("nvme/*")
        shown = [HOST / "sys/class/nvme" / controller.name]
        for namespace in controller.glob("nvme*"):
            folders = "sys/block", "sys/class/block", "dev"
            shown += [HOST / folder / namespace.name for folder in folders]
        hidden = WORKER / "hidden" / address
        hidden.mkdir(parents=True)
        for path in [*shown, controller.parent]:
            path.rename(hidden / str(path.relative_to(HOST)).replace("/", "+"))
    link.unlink()


def bind(address: str, driver: str) -> None:
    if driver == "nvme":
        hidden = WORKER / "hidden" / address
        # Links last, so that none dangles.
        for path in sorted(hidden.iterdir(), key=Path.is_symlink):
            path.rename(HOST / path.name.replace("+", "/"))
        hidden.rmdir()
    (DEVICES / address / "driver").symlink_to(DRIVERS / driver)


def serve_bind(knob: Knob, driver: str) -> None:
    """The address comes too late, but only one drive can be meant."""

    def matches(device: Path) -> bool:
        pinned = (device / "driver_override").read_text().strip()
        wanted = "nvme" if pinned in ("", "(null)") else pinned
        return wanted == driver and not (device / "driver").exists()

    (address,) = [device.name for device in DEVICES.iterdir() if matches(device)]
    bind(address, driver)
    if written := knob.take():
        assert written == address, f"{written} does not match {driver}"
    else:
        unbind(address, driver)


def clear_dead_processes() -> None:
    for process in (HOST / "proc").glob("[0-9]*"):
        if not Path("/proc", process.name).exists():
            for server in HOST.glob("sys/block/nbd*/pid"):
                if server.read_text() == process.name:
                    (server.parent / "size").write_text("0")
                    server.unlink()
            shutil.rmtree(process.rename(WORKER / "dead"))


def main() -> None:
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    knobs = {
        driver.name: (Knob(driver / "unbind"), Knob(driver / "bind"))
        for driver in DRIVERS.iterdir()
    }
    print("ready", flush=True)
    while True:
        for driver, (unbinding, binding) in knobs.items():
            if unbinding.has_writer() and (address := unbinding.take()):
                unbind(address, driver)
                pass_gate(WORKER, "unbound")
            if binding.has_writer():
                serve_bind(binding, driver)
        clear_dead_processes()
        time.sleep(0.02)


if __name__ == "__main__":
    main()
