"""Keeps sbctl, which is not ours, where it can reach no other host."""

import socket
import sys


def require_loopback_only() -> None:
    """The harness's tap is fine too: it leads only to the test's own guest."""
    if {name for _, name in socket.if_nameindex()} - {"to-test-guest"} != {"lo"}:
        sys.exit("refusing to run outside a network namespace that has only lo")
