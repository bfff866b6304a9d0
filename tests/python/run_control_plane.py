"""Runs sbctl's control plane for one worker, on a test's orders: one JSON line in, one out.

Usage: run_control_plane.py SOCKET WORKER_ADDRESS NODE_API_PORT
"""

import json
import logging
import socket
import sys
import uuid

import sbctl_surroundings

CHANNEL, ADDRESS, PORT = sys.argv[1:]
NAMESPACE = "simplyblock"
# The operator's resource. It is absent here, which sbctl only logs, at every change.
RESOURCE = {"cr_namespace": NAMESPACE, "cr_name": "sb", "cr_plural": "storagenodesets"}


class ControlPlane:
    def __init__(self) -> None:
        sbctl_surroundings.install(ADDRESS)
        from simplyblock_core import storage_node_ops
        from simplyblock_core.controllers import tasks_controller
        from simplyblock_core.db_controller import DBController
        from simplyblock_core.services import storage_node_monitor

        for handler in logging.getLogger().handlers:
            handler.addFilter(lambda line: "Failed to read CR" not in line.getMessage())
        self.ops, self.tasks = storage_node_ops, tasks_controller
        self.monitor, self.db = storage_node_monitor, DBController()

    def create_cluster(self, cluster_id: str, settings: dict) -> None:
        from simplyblock_core.models.cluster import Cluster
        from simplyblock_core.models.mgmt_node import MgmtNode

        self.cluster_id = cluster_id
        fields = {
            "uuid": cluster_id,
            "mode": "kubernetes",
            "status": Cluster.STATUS_UNREADY,
            "nqn": f"nqn.2023-02.io.simplyblock:{cluster_id}",
            "db_connection": "test:test@127.0.0.1:4500",
        }
        Cluster(fields | RESOURCE | settings).write_to_db()
        manager = {
            "cluster_id": cluster_id,
            "mgmt_ip": "127.0.0.1",
            "status": MgmtNode.STATUS_ONLINE,
            "docker_ip_port": f"{ADDRESS}:2375",
        }
        MgmtNode(manager | {"uuid": str(uuid.uuid4())}).write_to_db()

    def queue_add(self, options: dict) -> str:
        arguments = {
            "cluster_id": self.cluster_id,
            "node_addr": f"{ADDRESS}:{PORT}",
            "iface_name": sbctl_surroundings.INTERFACE,
            "data_nics_list": [],
            "max_snap": 10,
            "namespace": NAMESPACE,
        }
        arguments |= RESOURCE | options
        return self.tasks.add_node_add_task(self.cluster_id, arguments)

    def check(self, node: str) -> None:
        self.monitor.check_node(self.db.get_storage_node_by_id(node))

    def operate(self, function: str, *arguments) -> object:
        return getattr(self.ops, function)(*arguments)

    def open_tasks(self) -> list:
        tasks = self.db.get_job_tasks(self.cluster_id)
        return [task for task in tasks if task.status != task.STATUS_DONE]

    def attempt(self, kind: str) -> dict:
        """Gives the open task of this kind to its runner once, without the runner's pauses."""
        from simplyblock_core.services import (
            task_runner_base,
            tasks_runner_node_add,
            tasks_runner_node_removal,
            tasks_runner_restart,
        )

        runners = tasks_runner_node_add, tasks_runner_node_removal, tasks_runner_restart
        (spec,) = [it.SPEC for it in runners if kind in it.SPEC.function_names]
        (task,) = [it for it in self.open_tasks() if it.function_name == kind]
        cluster = self.db.get_cluster_by_id(self.cluster_id)
        task_runner_base.TaskRunner(spec)._process(task, cluster, [task])
        task = self.db.get_task_by_id(task.uuid)
        return {"status": task.status, "result": task.function_result}

    def nodes(self) -> list[dict]:
        nodes = self.db.get_storage_nodes_by_cluster_id(self.cluster_id)
        return [node.to_dict(unwrap_secrets=True) for node in nodes]


def main() -> None:
    plane = ControlPlane()
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(CHANNEL)
    for line in connection.makefile():
        method, *arguments = json.loads(line)
        result = getattr(plane, method)(*arguments)
        connection.sendall(json.dumps(result).encode() + b"\n")


if __name__ == "__main__":
    main()
