"""The state of simplyblock's SPDK, and the methods that its control plane calls."""

import errno
import os
import struct
import uuid
from pathlib import Path

BLOCK = 512
AT_START = {
    "accel_set_options",
    "bdev_set_options",
    "iobuf_set_options",
    "nvmf_set_config",
    "nvmf_set_max_subsystems",
    "sock_impl_set_options",
}
AT_ANY_TIME = {"framework_start_init", "spdk_get_version", "test_get_state"}
# They change nothing that a test looks at.
ACCEPTED = AT_START | {
    "bdev_lvol_create_poller_group",
    "bdev_wait_for_examine",
    "distr_replace_id_in_map_prob",
    "distr_send_cluster_map",
    "distr_status_events_update",
    "jc_remove_jm",
    "jc_set_dual_node",
    "jc_set_hint_lcpu_mask",
    "log_set_print_level",
    "nvmf_create_transport",
    "thread_set_cpumask",
}


class Refusal(Exception):
    """Its arguments are a JSON-RPC error's code and message."""


def refusal(number: int) -> Refusal:
    return Refusal(-number, os.strerror(number))


def find(collection: dict, key: str):
    if key not in collection:
        raise refusal(errno.ENODEV)
    return collection[key]


def insert(collection: dict, key: str, value: object) -> str:
    if key in collection:
        raise refusal(errno.EEXIST)
    collection[key] = value
    return key


def partition_sizes(medium: Path) -> list[int]:
    """In blocks, according to its GPT."""
    with medium.open("rb") as file:
        head = file.read(34 * BLOCK)
    if not head.startswith(b"EFI PART", BLOCK):
        return []
    entries = struct.iter_unpack("<32xQQ80x", head[2 * BLOCK :])
    return [last - first + 1 for first, last in entries if first]


class Target:
    def __init__(self, worker: Path, allowed: list[str]) -> None:
        self.worker, self.host, self.allowed = worker, worker / "host", allowed
        self.is_initialized, self.unknown_methods = False, []
        self.bdevs, self.controllers, self.subsystems = {}, {}, {}
        self.media, self.exports, self.nvme_options = {}, {}, {}

    def call(self, method: str, params: dict) -> object:
        if method not in ACCEPTED and not hasattr(self, f"do_{method}"):
            self.unknown_methods.append(method)
            raise Refusal(-32601, "Method not found")
        if method not in AT_ANY_TIME and (method in AT_START) == self.is_initialized:
            raise Refusal(-1, "Method may not be called in this state")
        return method in ACCEPTED or getattr(self, f"do_{method}")(**params)

    def add_bdev(self, name: str, blocks: int, **more) -> str:
        bdev = {"name": name, "block_size": BLOCK, "num_blocks": blocks, **more}
        return insert(self.bdevs, name, bdev | {"aliases": [str(uuid.uuid4())]})

    def stack(self, name: str, base: str) -> str:
        return self.add_bdev(name, find(self.bdevs, base)["num_blocks"])

    def do_test_get_state(self):
        names = "bdevs", "controllers", "subsystems", "exports", "unknown_methods"
        return {"pid": os.getpid()} | {name: getattr(self, name) for name in names}

    def do_spdk_get_version(self):
        fields = {"major": 25, "minor": 1, "patch": 0, "suffix": "-pre"}
        return {"version": "SPDK v25.01-pre", "fields": fields}

    def do_framework_start_init(self):
        if self.is_initialized:
            raise refusal(errno.EALREADY)
        self.is_initialized = True
        return True

    def do_thread_get_stats(self):
        return {"threads": [{"name": "app_thread", "id": 1}]}

    def do_bdev_nvme_set_options(self, **options):
        self.nvme_options = options
        return True

    def do_framework_get_config(self, name):
        return [{"method": "bdev_nvme_set_options", "params": self.nvme_options}]

    def do_bdev_get_bdevs(self, name=None):
        return [find(self.bdevs, name)] if name else list(self.bdevs.values())

    def do_bdev_nvme_get_controllers(self, name=None):
        if name and name not in self.controllers:
            raise refusal(errno.EINVAL)
        return [it for it in self.controllers.values() if name in (None, it["name"])]

    def do_bdev_nvme_attach_controller(self, name, trtype, traddr, **more):
        bdev = f"{name}n1"
        if trtype == "pcie":
            self.add_namespace(bdev, traddr)
        else:
            self.add_bdev(bdev, 0)
        trid = {"trtype": trtype, "traddr": traddr, "subnqn": more.get("subnqn")}
        paths = [{"state": "enabled", "trid": trid}]
        insert(self.controllers, name, {"name": name, "ctrlrs": paths})
        return [bdev]

    def add_namespace(self, bdev: str, address: str) -> None:
        driver = self.host / "sys/bus/pci/devices" / address / "driver"
        if address not in self.allowed or driver.resolve().name != "vfio-pci":
            raise refusal(errno.ENODEV)
        hidden = self.worker / "hidden" / address
        (medium,), (controller,) = hidden.glob("dev+*"), hidden.glob("*+nvme/*")
        identity = {
            f"{name}_number": (controller / name).read_text().strip()
            for name in ("serial", "model")
        }
        nvme = {"pci_address": address, "ctrlr_data": identity, "ns_data": {"id": 1}}
        blocks = medium.stat().st_size // BLOCK
        self.add_bdev(bdev, blocks, driver_specific={"nvme": [nvme]})
        self.media[bdev] = medium

    def do_bdev_nvme_detach_controller(self, name, **_):
        find(self.controllers, name)
        del self.controllers[name]
        for bdev in [it for it in self.bdevs if it.startswith(f"{name}n1")]:
            del self.bdevs[bdev]
        return True

    def do_bdev_examine(self, name):
        for number, blocks in enumerate(partition_sizes(find(self.media, name)), 1):
            self.add_bdev(f"{name}p{number}", blocks)
        return True

    def do_bdev_alceml_create(self, name, cntr_path, **_):
        return self.stack(name, cntr_path)

    def do_bdev_jm_create(self, name, name_storage1, **_):
        return self.stack(name, name_storage1)

    def do_bdev_ptnonexcl_create(self, name, base_bdev_name):
        return self.stack(name, base_bdev_name)

    def do_bdev_raid_create(self, name, base_bdevs, **_):
        sizes = [find(self.bdevs, base)["num_blocks"] for base in base_bdevs]
        return bool(self.add_bdev(name, min(sizes)))

    def do_nbd_start_disk(self, bdev_name, nbd_device):
        medium, name = find(self.media, bdev_name), Path(nbd_device).name
        export = {"bdev_name": bdev_name, "nbd_device": nbd_device}
        folder = self.host / "sys/block" / name
        (folder / "size").write_text(str(self.bdevs[bdev_name]["num_blocks"]))
        (folder / "pid").write_text(str(os.getpid()))
        (self.host / "dev" / name).unlink(missing_ok=True)
        (self.host / "dev" / name).hardlink_to(medium)
        return insert(self.exports, nbd_device, export)

    def do_nbd_stop_disk(self, nbd_device):
        find(self.exports, nbd_device)
        del self.exports[nbd_device]
        name = Path(nbd_device).name
        (self.host / "sys/block" / name / "size").write_text("0")
        (self.host / "sys/block" / name / "pid").unlink()
        (self.host / "dev" / name).unlink()
        return True

    def do_nbd_get_disks(self, nbd_device=None):
        exports = self.exports
        return [find(exports, nbd_device)] if nbd_device else list(exports.values())

    def do_nvmf_create_subsystem(self, nqn, **_):
        subsystem = {"nqn": nqn, "namespaces": [], "listen_addresses": []}
        return bool(insert(self.subsystems, nqn, subsystem))

    def do_nvmf_get_subsystems(self, nqn=None):
        return [find(self.subsystems, nqn)] if nqn else list(self.subsystems.values())

    def do_nvmf_subsystem_add_listener(self, nqn, listen_address):
        find(self.subsystems, nqn)["listen_addresses"].append(listen_address)
        return True

    def do_nvmf_subsystem_add_ns(self, nqn, namespace):
        find(self.bdevs, namespace["bdev_name"])
        namespaces = find(self.subsystems, nqn)["namespaces"]
        namespaces.append(namespace | {"nsid": len(namespaces) + 1})
        return len(namespaces)
