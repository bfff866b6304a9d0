"""All that stands in for what sbctl's control plane has around it. Its own logic is untouched."""

import os
import sys
import types

import memory_fdb
from isolation import require_loopback_only

INTERFACE = "eth1"


def stay_on_loopback(event: str, arguments: tuple) -> None:
    """Ends the process before any look-up, since sbctl would catch an exception."""
    if event == "socket.connect" and not isinstance(arguments[1], str):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if not str(host).startswith("127."):
        print(f"sbctl was about to reach {host}", file=sys.stderr, flush=True)
        os._exit(1)


def install(address: str) -> None:
    """Call it before importing sbctl. `address` is the worker's."""
    require_loopback_only()
    sys.addaudithook(stay_on_loopback)
    sys.modules["fdb"] = memory_fdb
    # The clients of cloud metadata and of Sentry.
    for name in "ec2_metadata", "sentry_sdk":
        sys.modules[name] = types.ModuleType(name)

    from kubernetes import config

    config.load_incluster_config = config.load_kube_config

    from simplyblock_core import utils
    from simplyblock_core.controllers import tasks_controller
    from simplyblock_core.snode_client import SNodeClient

    utils.init_sentry_sdk = lambda name=None: True
    # It would run `sudo ping`.
    utils.ping_host = lambda ip: ip == address
    tasks_controller.add_device_failed_mig_task = migrate_at_once

    ask = SNodeClient.info

    def info_with_address(client: SNodeClient) -> tuple:
        """A folder that stands in for a host has interfaces, but no addresses."""
        info, error = ask(client)
        info["network_interface"][INTERFACE]["ip"] = address
        return info, error

    SNodeClient.info = info_with_address


def migrate_at_once(device: str) -> bool:
    """A migration needs a secondary node, which only an activated cluster has."""
    from simplyblock_core.controllers import device_controller

    return device_controller.device_set_failed_and_migrated(device)
