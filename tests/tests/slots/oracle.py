"""Plans slots with sbctl's own functions, for hosts that a JSON file describes.

Whatever would read or change the real host is replaced.
"""

import json
import logging
import sys
from pathlib import Path
from unittest import mock

from simplyblock_core import utils


def judge(case):
    sockets = {int(socket): cpus for socket, cpus in case["sockets"].items()}
    cpus = {cpu for socket in sockets.values() for cpu in socket}
    drives = {
        pci: {"pci_address": pci, "numa_node": node} for pci, node in case["drives"]
    }
    memory = {"free": 1 << 40, "huge_total": 0}
    host = mock.patch.multiple(
        utils,
        pci_utils=mock.Mock(),
        subprocess=None,
        node_utils=mock.Mock(get_memory_details=lambda: memory),
        get_numa_cores=lambda: sockets,
        get_system_cores=lambda: cpus,
        is_hyperthreading_enabled_via_siblings=lambda: case["smt"],
        detect_nics=lambda: {"eth0": 0},
        detect_nvmes=lambda *_: drives,
        get_total_capacity_of_nvme_devices=lambda _: 0,
    )
    with host, mock.patch("os.cpu_count", lambda: len(cpus)):
        config, _ = utils.generate_configs(
            case["max_lvol"], case["max_size"], case["used"], case["per_socket"], [], []
        )
        config["isolated_cores"].sort()
        ours = case["ours"]
        valid = all(
            map(utils.validate_node_config, ours["nodes"])
        ) and utils.validate_config(ours)
    return {"config": config, "ours_is_valid": bool(valid)}


def parse(words):
    """Reads a command line as sbctl does, and runs nothing."""
    sys.modules["fdb"] = mock.MagicMock()
    from simplyblock_cli.cli import CLIWrapper

    sys.argv = ["sbctl", *words]
    return vars(CLIWrapper().parser.parse_args())


logging.disable()
command, path = sys.argv[1:]
content = json.loads(Path(path).read_text())
if command == "plan":
    json.dump([judge(case) for case in content], sys.stdout)
elif command == "parse":
    json.dump([parse(words) for words in content], sys.stdout, default=str)
else:
    json.dump(
        [utils.validate_node_config(node) for node in content["nodes"]], sys.stdout
    )
