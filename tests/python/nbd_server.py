"""Exports a file as an nbd device, in the way that SPDK exports a bdev.

Usage: nbd_server.py FILE DEVICE
"""

import fcntl
import os
import socket
import struct
import sys
import threading

SET_SOCK, SET_BLKSIZE, DO_IT, SET_SIZE_BLOCKS = 0xAB00, 0xAB01, 0xAB03, 0xAB07
READ, WRITE = 0, 1
REQUEST, REPLY = struct.Struct(">IHHQQI"), struct.Struct(">IIQ")
REPLY_MAGIC = 0x67446698
BLOCK = 4096


def main() -> None:
    file, device = (os.open(path, os.O_RDWR) for path in sys.argv[1:])
    ours, kernels = socket.socketpair()
    fcntl.ioctl(device, SET_SOCK, kernels.fileno())
    fcntl.ioctl(device, SET_BLKSIZE, BLOCK)
    fcntl.ioctl(device, SET_SIZE_BLOCKS, os.fstat(file).st_size // BLOCK)
    threading.Thread(target=fcntl.ioctl, args=(device, DO_IT), daemon=True).start()

    requests = ours.makefile("rb")
    while head := requests.read(REQUEST.size):
        _, _, command, cookie, offset, length = REQUEST.unpack(head)
        if command == WRITE:
            os.pwrite(file, requests.read(length), offset)
        data = os.pread(file, length, offset) if command == READ else b""
        ours.sendall(REPLY.pack(REPLY_MAGIC, 0, cookie) + data)


if __name__ == "__main__":
    main()
