"""Calls simplyblock's clients on a test's orders: one JSON line in, one out.

Usage: drive_control_plane.py ADDRESS NODE_API_PORT USERNAME PASSWORD
"""

import json
import os
import sys

from isolation import require_loopback_only

# An emulated worker is slow.
TIMEOUT = 240


def main() -> None:
    require_loopback_only()
    # sbctl logs to standard output.
    outcomes = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)

    from pydantic import SecretStr
    from simplyblock_core import utils
    from simplyblock_core.rpc_client import RPCClient, RPCException
    from simplyblock_core.snode_client import SNodeClient, SNodeClientException

    address, port, username, password = sys.argv[1:]
    secret = SecretStr(password)

    def subject(order: dict) -> object:
        if order["on"] == "snode":
            return SNodeClient(f"{address}:{port}", timeout=TIMEOUT, retry=0)
        if order["on"] == "rpc":
            return RPCClient(
                address, order["port"], username, secret, TIMEOUT, order["retry"]
            )
        return utils

    for line in sys.stdin:
        order = json.loads(line)
        keywords = order["keywords"]
        if "rpc_password" in keywords:
            keywords["rpc_password"] = SecretStr(keywords["rpc_password"])
        try:
            outcome = {"returned": getattr(subject(order), order["method"])(**keywords)}
        except SNodeClientException as error:
            outcome = {"raised": error.message}
        except RPCException as error:
            outcome = {"raised": type(error).__name__}
        print(json.dumps(outcome), file=outcomes)


if __name__ == "__main__":
    main()
