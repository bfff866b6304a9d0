"""Keeps simplyblock's clients busy, with no retries, until the file `stop` appears.

Each call that succeeds adds a line to NAME.calls. The first failure ends the program.

Usage: steady_load.py NAME RPC_PORT NODE_API_PORT USERNAME PASSWORD
"""

import itertools
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from isolation import require_loopback_only

ADDRESS = "127.0.0.1"
OPTIONS = {"timeout": 60, "retry": 0}
# Leaves the agents some CPU to start with.
PAUSE = 0.005


def main() -> None:
    require_loopback_only()

    from pydantic import SecretStr
    from simplyblock_core.rpc_client import RPCClient
    from simplyblock_core.snode_client import SNodeClient

    name, rpc_port, node_api_port, username, password = sys.argv[1:]
    log = os.open(f"{name}.calls", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def new_snode() -> SNodeClient:
        return SNodeClient(f"{ADDRESS}:{node_api_port}", **OPTIONS)

    kept = new_snode()

    def create_bdev(unique: str) -> None:
        secret = SecretStr(password)
        rpc = RPCClient(ADDRESS, int(rpc_port), username, secret, **OPTIONS)
        assert rpc.bdev_malloc_create(unique, 512, 8) == unique

    def call_node_api(snode: SNodeClient, unique: str) -> None:
        # `is_live` would hide a failure by asking for `info` instead.
        assert snode._request("GET", "check") == (True, None)
        assert snode.info()[0]["hostname"]
        assert snode.write_key_file(unique, "key")[0].endswith(unique)

    def repeat(kind: str, call: Callable[[str], None]) -> None:
        try:
            for number in itertools.takewhile(is_wanted, itertools.count()):
                unique = f"{kind}-{name}-{number}"
                call(unique)
                os.write(log, f"{unique}\n".encode())
                time.sleep(PAUSE)
        except Exception:  # noqa: BLE001
            traceback.print_exc()
            os._exit(1)

    for job in [
        ("bdev", create_bdev),
        ("key-kept", lambda unique: call_node_api(kept, unique)),
        ("key-new", lambda unique: call_node_api(new_snode(), unique)),
    ]:
        threading.Thread(target=repeat, args=job).start()


def is_wanted(_number: int) -> bool:
    return not Path("stop").exists()


if __name__ == "__main__":
    main()
