"""Keeps sbctl, which is not ours, where it can reach no other host."""

import socket
import sys


def require_loopback_only() -> None:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("refusing to run outside a network namespace that has only lo")
