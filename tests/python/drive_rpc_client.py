"""Calls simplyblock's RPCClient on a test's orders: one JSON line in, one out.

Usage: drive_rpc_client.py SOCKET PORT USERNAME PASSWORD
"""

import json
import socket
import sys


def main() -> None:
    # sbctl is not ours, so it is imported only where it can reach no other host.
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("refusing to run outside a network namespace that has only lo")

    from pydantic import SecretStr
    from simplyblock_core.rpc_client import RPCClient, RPCException

    path, port, username, password = sys.argv[1:]
    channel = socket.socket(socket.AF_UNIX)
    channel.connect(path)

    for line in channel.makefile():
        order = json.loads(line)
        # The control plane, too, builds a client for nearly every call.
        client = RPCClient(
            "127.0.0.1",
            int(port),
            username,
            SecretStr(password),
            **order.get("options", {}),
        )
        method = getattr(client, order["method"])
        try:
            value = method(*order["arguments"], **order.get("keywords", {}))
            outcome = {"returned": value}
        except RPCException as error:
            outcome = {"raised": type(error).__name__}
        channel.sendall(json.dumps(outcome).encode() + b"\n")


if __name__ == "__main__":
    main()
