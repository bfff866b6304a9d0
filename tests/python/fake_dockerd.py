"""Plays dockerd on a worker of fake_kernel.py. Each container is a fake_spdk.py.

Usage: fake_dockerd.py WORKER ADDRESS

The agent has WORKER/docker.sock. On port 2375 of ADDRESS it is also the swarm's manager.
It has every image but `absent`, until that is pulled, and `broken` ends at once.
"""

import json
import os
import socketserver
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from gates import pass_gate

WORKER, ADDRESS = sys.argv[1:]
PULLED = Path(WORKER, "pulled")
SPDK = Path(__file__).with_name("fake_spdk.py")
# A container ends with the thread that has started it.
PARENT = ThreadPoolExecutor(1)


class Container:
    def __init__(self, name: str, config: dict) -> None:
        self.id, self.name, self.config = uuid.uuid4().hex, f"/{name}", config
        self.process = None

    def start(self) -> None:
        binds = [bind.split(":") for bind in self.config["HostConfig"]["Binds"]]
        (ramdisk,) = [source for source, target in binds if target == "/mnt/ramdisk"]
        variables = dict(entry.split("=", 1) for entry in self.config["Env"])
        socket = f"{ramdisk}/spdk_{variables['RPC_PORT']}/spdk.sock"
        spdk = [sys.executable, "-B", SPDK, WORKER, socket, self.config["Cmd"][3]]
        is_broken = self.config["Image"] == "broken"
        command = ["setpriv", "--pdeathsig=KILL", *(["false"] if is_broken else spdk)]
        spawning = PARENT.submit(subprocess.Popen, command, env=os.environ | variables)
        self.process = spawning.result()
        if is_broken:
            self.process.wait()
        # Its entry in the host's /proc goes once it has been reaped.
        threading.Thread(target=self.process.wait).start()

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def summary(self) -> dict:
        identity = {"Id": self.id, "Names": [self.name]}
        return identity | {"State": self.status(), "Labels": self.config["Labels"]}

    def status(self) -> str:
        if not self.process:
            return "created"
        return "running" if self.process.returncode is None else "exited"


CONTAINERS: dict[str, Container] = {}


def answer(method: str, path: list[str], query: dict, body: dict) -> tuple:
    match method, path:
        case "GET", ["version"]:
            return 200, {"ApiVersion": "1.41"}
        case "GET", ["info"]:
            return 200, {"Swarm": {"NodeAddr": ADDRESS}}
        case "GET", ["swarm"]:
            return 200, {"JoinTokens": {"Worker": "token"}}
        case "GET", ["nodes"]:
            return 200, []
        case "GET", ["images", "absent", "json"] if not PULLED.exists():
            return 404, {"message": "no such image"}
        case "GET", ["images", *_, "json"]:
            return 200, {}
        case "POST", ["images", "create"]:
            pass_gate(Path(WORKER), "pull")
            PULLED.touch()
            return 200, {"status": "done"}
        case "GET", ["containers", "json"]:
            return 200, [it.summary() for it in list(CONTAINERS.values())]
        case "POST", ["containers", "create"]:
            new = Container(query["name"][0], body)
            if any(it.name == new.name for it in CONTAINERS.values()):
                return 409, {"message": "the name is in use"}
            pass_gate(Path(WORKER), "create")
            CONTAINERS[new.id] = new
            return 201, {"Id": new.id, "Warnings": []}
    # By id alone: the agent must never act on a name.
    container = CONTAINERS.get(path[1])
    match method, path[2:]:
        case "GET", ["json"] if container:
            pass_gate(Path(WORKER), "inspect")
            code = container.process and container.process.returncode
            state = {"Status": container.status(), "ExitCode": code}
            return 200, {"State": state, "Config": container.config}
        case "POST", ["start"] if container:
            return 204, container.start()
        case "DELETE", [] if Path(WORKER, "refuses-removal").exists():
            return 500, {"message": "the device is busy"}
        case "DELETE", [] if container:
            if not Path(WORKER, "leaves-processes").exists():
                container.kill()
            pass_gate(Path(WORKER), "remove")
            del CONTAINERS[container.id]
            return 204, None
    return 404, {"message": "no such container"}


class Handler(BaseHTTPRequestHandler):
    def serve(self) -> None:
        url = urlsplit(self.path)
        path = url.path.removeprefix("/v1.41").strip("/").split("/")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = parse_qs(url.query)
        status, result = answer(self.command, path, query, json.loads(body or "{}"))
        reply = b"" if result is None else json.dumps(result).encode()
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = do_DELETE = serve


def main() -> None:
    local = socketserver.ThreadingUnixStreamServer(f"{WORKER}/docker.sock", Handler)
    threading.Thread(target=local.serve_forever).start()
    # Without the look-up of its own name.
    ThreadingHTTPServer.server_bind = socketserver.TCPServer.server_bind
    ThreadingHTTPServer((ADDRESS, 2375), Handler).serve_forever()


if __name__ == "__main__":
    main()
