"""Plays simplyblock's SPDK container on a worker of fake_kernel.py: its launcher, then SPDK.

Usage: fake_spdk.py WORKER SOCKET L_CORES, with the container's variables
"""

import fcntl
import json
import os
import socket
import sys
import threading
from pathlib import Path

from fake_spdk_target import Refusal, Target
from gates import pass_gate

WORKER, SOCKET = map(Path, sys.argv[1:3])
HOST = WORKER / "host"
DRIVER = "vfio-pci"
DRIVES = os.environ["PCI_ALLOWED"].split()


def take_drives() -> None:
    for address in DRIVES:
        device = HOST / "sys/bus/pci/devices" / address
        if (device / "driver").resolve().name != DRIVER:
            (device / "driver_override").write_text(DRIVER)
            if (device / "driver").exists():
                (device / "driver/unbind").write_text(address)
            (HOST / "sys/bus/pci/drivers" / DRIVER / "bind").write_text(address)


def show_in_proc() -> None:
    process = WORKER / f"process-{os.getpid()}"
    (process / "fd").mkdir(parents=True)
    (process / "comm").write_text("reactor_0\n")
    path = f"/mnt/ramdisk/spdk_{os.environ['RPC_PORT']}/spdk.sock"
    (process / "cmdline").write_text(f"bdts\0-r\0{path}\0")
    for number, address in enumerate(DRIVES, 10):
        group = (HOST / "sys/bus/pci/devices" / address / "iommu_group").resolve()
        (process / f"fd/{number}").symlink_to(HOST / "dev/vfio" / group.name)
    process.rename(HOST / f"proc/{os.getpid()}")


def requests(connection: socket.socket):
    text = ""
    while piece := connection.recv(1 << 16):
        text += piece.decode()
        try:
            request, end = json.JSONDecoder().raw_decode(text.lstrip())
        except json.JSONDecodeError:
            continue
        text = text.lstrip()[end:]
        yield request


def serve(connection: socket.socket, target: Target, turn: threading.Lock) -> None:
    with connection:
        for request in requests(connection):
            method, reply = request["method"], {"jsonrpc": "2.0", "id": request["id"]}
            pass_gate(WORKER, method)
            with turn:
                try:
                    reply["result"] = target.call(method, request.get("params", {}))
                except Refusal as refusal:
                    reply["error"] = dict(zip(("code", "message"), refusal.args))
                    print(method, *refusal.args, flush=True)
                line = json.dumps(reply, separators=(",", ":")) + "\n"
            connection.sendall(line.encode())


def main() -> None:
    cpus = [pair.split("@")[1] for pair in sys.argv[3].split(",")]
    (WORKER / "state/allowed_list").write_text(" ".join(cpus))
    take_drives()
    show_in_proc()
    pass_gate(WORKER, "boot")

    lock = os.open(f"{SOCKET}.lock", os.O_RDONLY | os.O_CREAT, 0o600)
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    SOCKET.unlink(missing_ok=True)
    listener = socket.create_server(str(SOCKET), family=socket.AF_UNIX)
    target, turn = Target(WORKER, DRIVES), threading.Lock()
    while True:
        connection, _ = listener.accept()
        threading.Thread(target=serve, args=(connection, target, turn)).start()


if __name__ == "__main__":
    main()
