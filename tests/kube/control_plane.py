"""A real etcd, API server, scheduler and controller manager, all on loopback."""

import gzip
import json
import secrets
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from support import wait_until

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
IS_INSTALLED = all(map(shutil.which, PROGRAMS))
CONTEXT = "bench"


class ControlPlane:
    def __init__(self, folder):
        self.folder, self.token, self.config = folder, secrets.token_hex(16), folder / "kubeconfig"
        self.url = f"https://127.0.0.1:{free_port()}"
        self.authority = trustme.CA()
        self.authority.cert_pem.write_to_path(folder / "ca.pem")
        certificate = self.authority.issue_cert("127.0.0.1")
        certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")

    def kubectl(self, *arguments, sent=None, check=True):
        command = ["kubectl", f"--kubeconfig={self.config}", f"--context={CONTEXT}", *arguments]
        done = subprocess.run(command, input=sent, capture_output=True, text=True, timeout=120)
        assert not (check and done.returncode), done.stderr
        return done

    def objects(self, kinds, namespace):
        return json.loads(self.kubectl("get", kinds, "-n", namespace, "-o=json").stdout)["items"]

    def add_ray_services(self, public_data):
        schema = gzip.decompress((public_data / "kuberay/ray.io_rayservices.yaml.gz").read_bytes())
        self.kubectl("apply", "--server-side", "-f", "-", sent=schema.decode())
        wait_until(lambda: not self.kubectl("get", "rayservices", check=False).returncode)

    def commands(self):
        folder, (clients, peers) = (
            self.folder,
            (f"http://127.0.0.1:{free_port()}" for _ in range(2)),
        )
        key = rsa.generate_private_key(65537, 2048).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        (folder / "accounts.key").write_bytes(key)
        (folder / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        self._write_config(self.config, current=None)
        self._write_config(folder / "components", current=CONTEXT)
        component = [f"--kubeconfig={folder}/components", "--leader-elect=false", "--secure-port=0"]
        yield [
            "etcd", f"--data-dir={folder}/etcd", f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}", f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}", f"--initial-cluster=default={peers}",
        ]  # fmt: skip
        yield [
            "kube-apiserver", f"--etcd-servers={clients}", "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1", f"--secure-port={self.url.rpartition(':')[2]}",
            "--endpoint-reconciler-type=none", f"--token-auth-file={folder}/tokens.csv",
            f"--tls-cert-file={folder}/server.pem", f"--tls-private-key-file={folder}/server.pem",
            "--authorization-mode=RBAC", f"--service-account-issuer={self.url}",
            f"--service-account-key-file={folder}/accounts.key",
            f"--service-account-signing-key-file={folder}/accounts.key",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            # So that a Service's address is one that its stand-in pod can listen on.
            f"--service-cluster-ip-range=127.{secrets.randbelow(100) + 100}.0.0/16",
            # The test's kubelet speaks WebSocket, and not SPDY.
            "--feature-gates=TranslateStreamCloseWebsocketRequests=false",
        ]  # fmt: skip
        wait_until(lambda: not self.kubectl("get", "--raw=/readyz", check=False).returncode, 180)
        yield ["kube-scheduler", *component]
        controllers = "deployment,replicaset,job,ttl-after-finished,garbagecollector"
        yield ["kube-controller-manager", *component, f"--controllers={controllers}"]

    def _write_config(self, path, current):
        server = {"server": self.url, "certificate-authority": f"{self.folder}/ca.pem"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": CONTEXT, "context": {"cluster": "test", "user": "admin"}}],
            "current-context": current or "",
        }
        path.write_text(json.dumps(config))


@contextmanager
def control_plane(folder):
    plane = ControlPlane(folder)
    with ExitStack() as stack:
        for command in plane.commands():
            log = stack.enter_context((folder / f"{command[0]}.log").open("w"))
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(process.kill)
        yield plane


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
