"""Plays the kubelet of two nodes, and KubeRay's operator. A container is a local process."""

import asyncio
import json
import os
import re
import signal
import ssl
import subprocess
import sys
import threading
from base64 import b64decode
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
from aiohttp import WSMsgType, web
from kube.control_plane import free_port
from support import processes_marked

DIGEST = "sha256:" + "ab" * 32
GPU_NODE = {
    "node.kubernetes.io/instance-type": "g6e.2xlarge",
    "karpenter.sh/capacity-type": "on-demand",
    "topology.kubernetes.io/zone": "zone-a",
}
_MERGE = {"content-type": "application/merge-patch+json"}


class Kubelet:
    def __init__(self, plane, programs):
        """`programs` is a folder that comes first on every container's PATH."""
        self.plane, self.port = plane, free_port()
        self.path = f"{programs}:{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.containers, self.execs, self.errors = {}, [], []
        # What the worker of a RayService runs, given its Serve configuration and its address.
        self.ray_command = lambda _, address: ["vllm", "--host", address, "--port", "8000"]
        self.ray_status = {"status": "RUNNING"}
        context = ssl.create_default_context(cafile=plane.folder / "ca.pem")
        headers = {"authorization": f"Bearer {plane.token}"}
        self.api = httpx.Client(
            base_url=plane.url, headers=headers, verify=context, trust_env=False, timeout=30
        )
        self._add_node("cpu-node", {}, {}, [])
        taint = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
        self._add_node("gpu-node", GPU_NODE, {"nvidia.com/gpu": "1"}, [taint])

    def _add_node(self, name, labels, resources, taints):
        room = {"cpu": "64", "memory": "256Gi", "pods": "100"} | resources
        status = {
            "capacity": room,
            "allocatable": room,
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.port}},
        }
        node = {
            "metadata": {"name": name, "labels": labels},
            "spec": {"taints": taints},
            "status": status,
        }
        self.api.post("/api/v1/nodes", json=node).raise_for_status()

    def reconcile(self):
        for service in (
            self.api.get("/apis/ray.io/v1/rayservices").raise_for_status().json()["items"]
            if self.has_ray()
            else ()
        ):
            self._operate(service)
        pods = self.api.get("/api/v1/pods").json()["items"]
        for uid in self.containers.keys() - {pod["metadata"]["uid"] for pod in pods}:
            self.stop(uid)
        for pod in (each for each in pods if each["spec"].get("nodeName")):
            meta = pod["metadata"]
            path = f"/api/v1/namespaces/{meta['namespace']}/pods/{meta['name']}"
            if "deletionTimestamp" in meta:
                self.stop(meta["uid"])
                self.api.patch(
                    f"{path}/status", json={"status": {"phase": "Failed"}}, headers=_MERGE
                )
                self.api.delete(path, params={"gracePeriodSeconds": 0})
            elif (status := self._status_of(pod)) and status != self.containers.get(
                meta["uid"], {}
            ).get("told"):
                self.api.patch(f"{path}/status", json={"status": status}, headers=_MERGE)
                self.containers.setdefault(meta["uid"], {})["told"] = status

    def has_ray(self):
        return self.api.get("/apis/ray.io/v1").status_code == 200

    def stop(self, uid):
        container = self.containers.pop(uid, {})
        for process in processes_marked(uid):
            with suppress(Exception):
                process.kill()
        if "process" in container:
            # vLLM's workers rename themselves, which overwrites their mark.
            with suppress(ProcessLookupError):
                os.killpg(container["process"].pid, signal.SIGKILL)
            container["process"].wait()

    def _status_of(self, pod):
        meta, [spec] = pod["metadata"], pod["spec"]["containers"]
        status = {
            "name": spec["name"],
            "image": spec["image"],
            "imageID": f"repo@{DIGEST}",
            "restartCount": 0,
        }
        if "missing" in spec["image"]:
            waiting = {"reason": "ErrImagePull", "message": f"{spec['image']}: not found"}
            return {"containerStatuses": [status | {"ready": False, "state": {"waiting": waiting}}]}
        if not (address := self._address_of(pod)):
            return None
        container = self.containers.setdefault(meta["uid"], {})
        if "process" not in container:
            self._start(container, pod, spec, address)
        code = container["process"].poll()
        probe = spec.get("startupProbe", {}).get("httpGet")
        ready = container["ready"] = code is None and (
            container.get("ready") or not probe or _answers(address, probe)
        )
        state = (
            {"running": {}}
            if code is None
            else {"terminated": {"exitCode": abs(code), "reason": "Error"}}
        )
        return {
            "phase": "Running",
            "podIP": address,
            "podIPs": [{"ip": address}],
            "conditions": [{"type": "Ready", "status": str(ready)}],
            "containerStatuses": [status | {"ready": ready, "state": state}],
        }

    def _address_of(self, pod):
        """There is no kube-proxy, so an engine listens on the address of its Service."""
        meta = pod["metadata"]
        if meta["labels"].get("inferdyno/role") != "engine":
            return "127.0.0.1"
        services = self.api.get(f"/api/v1/namespaces/{meta['namespace']}/services").json()["items"]
        selecting = (
            s
            for s in services
            if s["spec"].get("selector", {"": ""}).items() <= meta["labels"].items()
        )
        return next((each["spec"]["clusterIP"] for each in selecting), None)

    def _start(self, container, pod, spec, address):
        meta = pod["metadata"]
        env = {"PATH": self.path, "TEST_MARK": meta["uid"], "HOME": os.environ["HOME"]}
        for entry in spec.get("env", ()):
            if reference := entry.get("valueFrom", {}).get("secretKeyRef"):
                path = f"/api/v1/namespaces/{meta['namespace']}/secrets/{reference['name']}"
                env[entry["name"]] = b64decode(
                    self.api.get(path).json()["data"][reference["key"]]
                ).decode()
            else:
                env[entry["name"]] = _expanded(entry["value"])
        scratch = self.plane.folder / meta["uid"][:8]
        scratch.mkdir()
        command = [
            _expanded(each).replace("0.0.0.0", address)
            for each in spec.get("command", []) + spec.get("args", [])
        ]
        if config := meta.get("annotations", {}).get("serve-config"):
            command = self.ray_command(config, address)
        container |= {
            "env": env | {"TMPDIR": str(scratch)},
            "log": scratch / "log",
            "key": (meta["namespace"], meta["name"]),
        }
        with container["log"].open("w") as log:
            container["process"] = subprocess.Popen(
                ["env", *(command or ["sleep", "infinity"])],
                env=container["env"],
                stdout=log,
                stderr=log,
                cwd=scratch,
                start_new_session=True,
            )

    def _operate(self, service):
        meta, cluster = service["metadata"], service["spec"]["rayClusterConfig"]
        if "deletionTimestamp" in meta or service.get("status", {}).get(
            "activeServiceStatus", {}
        ).get("applicationStatuses"):
            return
        owner = {
            "apiVersion": "ray.io/v1",
            "kind": "RayService",
            "name": meta["name"],
            "uid": meta["uid"],
            "blockOwnerDeletion": True,
        }
        here, worker = f"namespaces/{meta['namespace']}", cluster["workerGroupSpecs"][0]["template"]
        worker["metadata"]["annotations"]["serve-config"] = service["spec"]["serveConfigV2"]
        serving = {
            "metadata": {},
            "spec": {"selector": worker["metadata"]["labels"], "ports": [{"port": 8000}]},
        }
        made = {
            "serve-svc": serving,
            "head": cluster["headGroupSpec"]["template"],
            "worker": worker,
        }
        for suffix, each in made.items():
            each["metadata"] |= {"name": f"{meta['name']}-{suffix}", "ownerReferences": [owner]}
            self.api.post(
                f"/api/v1/{here}/{'services' if each is serving else 'pods'}", json=each
            ).raise_for_status()
        status = {
            "status": {"activeServiceStatus": {"applicationStatuses": {"llm": self.ray_status}}}
        }
        path = f"/apis/ray.io/v1/{here}/rayservices/{meta['name']}/status"
        self.api.patch(path, json=status, headers=_MERGE).raise_for_status()

    def _container_for(self, request):
        key = request.match_info["namespace"], request.match_info["pod"]
        return next(each for each in list(self.containers.values()) if each.get("key") == key)

    async def logs(self, request):
        return web.Response(text=self._container_for(request)["log"].read_text())

    async def execute(self, request):
        """A message opens with its stream: 0 to 2, 3 for the status, 255 to close one."""
        socket = web.WebSocketResponse(protocols=["v5.channel.k8s.io"], max_msg_size=0)
        await socket.prepare(request)
        self.execs.append(command := request.query.getall("command"))
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            "env", *command, env=self._container_for(request)["env"], **pipes
        )

        async def copy_out(number, stream):
            while data := await stream.read(2**16):
                await socket.send_bytes(bytes([number]) + data)

        async def copy_in():
            with suppress(OSError):
                async for message in socket:
                    if message.type == WSMsgType.BINARY and message.data[0] == 0:
                        process.stdin.write(message.data[1:])
                        await process.stdin.drain()
                    elif message.data == b"\xff\x00":
                        process.stdin.close()
            process.stdin.close()

        reading = asyncio.create_task(copy_in())
        with suppress(OSError):
            await asyncio.gather(copy_out(1, process.stdout), copy_out(2, process.stderr))
            cause = {"reason": "ExitCode", "message": str(abs(await process.wait()))}
            failure = {
                "status": "Failure",
                "reason": "NonZeroExitCode",
                "details": {"causes": [cause]},
            }
            await socket.send_bytes(
                b"\x03"
                + json.dumps(failure if process.returncode else {"status": "Success"}).encode()
            )
        await socket.close()
        reading.cancel()
        return socket

    async def run(self, stop):
        app, context = web.Application(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", self.logs)
        app.router.add_get("/exec/{namespace}/{pod}/{container}", self.execute)
        context.load_cert_chain(self.plane.folder / "server.pem")
        await (runner := web.AppRunner(app, shutdown_timeout=0.1)).setup()
        await web.TCPSite(runner, "127.0.0.1", self.port, ssl_context=context).start()
        while not stop.is_set():
            try:
                await asyncio.to_thread(self.reconcile)
            except Exception as error:
                self.errors.append(error)
            await asyncio.sleep(0.15)
        for uid in list(self.containers):
            self.stop(uid)
        await runner.cleanup()


@contextmanager
def kubelet_of(plane, programs):
    kubelet, stop = Kubelet(plane, programs), threading.Event()
    thread = threading.Thread(target=asyncio.run, args=(kubelet.run(stop),), daemon=True)
    thread.start()
    try:
        yield kubelet
    finally:
        stop.set()
        thread.join(30)


def _answers(address, probe):
    with suppress(httpx.HTTPError):
        return httpx.get(
            f"http://{address}:{probe['port']}{probe['path']}", trust_env=False, verify=False
        ).is_success
    return False


def _expanded(text):
    """As a kubelet does, with no variable defined."""
    return re.sub(r"\$\$|\$\(\w+\)", lambda found: "$" if found[0] == "$$" else "EXPANDED", text)
