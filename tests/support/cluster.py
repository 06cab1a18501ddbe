"""A Kubernetes cluster of one node, for tests/k8s/sandbox. It has no DNS and no kube-proxy."""

import base64
import json
import os
import secrets
import signal
import socket
import subprocess
from pathlib import Path

from support.agents import AgentClient, eventually
from support.commands import TIMEOUT
from support.containers import make_image
from support.programs import BUILD, ROOT, build

# With no kube-proxy, the API server listens on the address of its own Service.
API_ADDRESS, NODE_ADDRESS = "10.96.0.1", "10.89.0.1"
SERVICE_IMAGE = "localhost/shop:1"


def run(*command, **options):
    words = [*map(str, command)]
    result = subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT, **options)
    assert result.returncode == 0, f"{' '.join(words)}: {result.stderr}"
    return result.stdout


def succeeds(*command):
    return subprocess.run(command, capture_output=True).returncode == 0


def kubectl(*arguments, **options):
    return run("kubectl", *arguments, **options)


def apply(*objects):
    kubectl(
        "apply", "-f-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    )


def service_pod(name, labels, annotations=None):
    """The template of a pod that runs fixtures/service.c, as a user other than root."""
    return {
        "metadata": {"labels": {"app": name, **labels}, "annotations": annotations},
        "spec": {
            "automountServiceAccountToken": False,
            "securityContext": {"runAsUser": 1000},
            "containers": [{"name": "app", "image": SERVICE_IMAGE}],
        },
    }


def deployment(name, replicas, labels, annotations=None):
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": service_pod(name, labels, annotations),
        },
    }


class Pod:
    def __init__(self, description):
        self.name = description["metadata"]["name"]
        self.address = description["status"]["podIP"]
        self.container = description["status"]["containerStatuses"][0]

    def pid(self):
        """Of the container's first process, as the node sees it."""
        tasks = run("ctr", "--namespace=k8s.io", "tasks", "list").split()
        return int(tasks[tasks.index(self.container["containerID"].split("/")[-1]) + 1])

    def send(self, command):
        """Returns the service's answer, or None if it does not listen."""
        try:
            with socket.create_connection((self.address, 8080), TIMEOUT) as connection:
                connection.sendall(f"{command}\n".encode())
                return connection.makefile().readline()
        except ConnectionError:
            return None

    def ask(self, command):
        assert eventually(lambda: self.send(command), self.name) == f"{command} done\n"

    def agent(self, namespace):
        encoded = kubectl("get", "-n", namespace, "secret/covtrace", "-ojsonpath={.data.token}")
        return AgentClient(self.address, 9464, base64.b64decode(encoded).decode())


def running_pods(selector, count, namespace="default", without=()):
    def find():
        listing = json.loads(kubectl("get", "pods", "-n", namespace, "-l", selector, "-ojson"))
        pods = [
            Pod(pod)
            for pod in listing["items"]
            if "podIP" in pod["status"]
            and "running" in pod["status"].get("containerStatuses", [{}])[0].get("state", ())
            and "deletionTimestamp" not in pod["metadata"]
            and pod["metadata"]["name"] not in without
        ]
        return pods if len(pods) == count else None

    return eventually(find, f"{count} pods with {selector}")


def running_agent(without=()):
    """The DaemonSet's pod, and a client of it."""
    (pod,) = running_pods("app.kubernetes.io/name=covtrace", 1, "covtrace", without)
    agent = pod.agent("covtrace")
    eventually(agent.is_ready, "the agent")
    return pod, agent


def install_chart(*values):
    options = [f"--set={value}" for value in values]
    chart = ROOT / "deploy" / "chart"
    run("helm", "install", "covtrace", chart, "-ncovtrace", "--create-namespace", *options)
    return running_agent()


def list_agents():
    """The pids of those in the sandbox."""
    found = subprocess.run(["pgrep", "--full", "^/usr/bin/covtrace agent"], capture_output=True)
    return [*map(int, found.stdout.split())]


class Cluster:
    """Its processes end with the sandbox."""

    def __init__(self, service=None):
        in_sandbox = os.environ.get("SANDBOX") and socket.gethostname() == "node1"
        assert in_sandbox and not run("ip", "route"), "run this under tests/k8s/sandbox"
        self.folder = Path(os.environ["SANDBOX"], "cluster")
        (self.folder / "cni").mkdir(parents=True)
        self.processes = {}
        os.environ["KUBECONFIG"] = str(self.folder / "kubeconfig")
        for address in (API_ADDRESS, NODE_ADDRESS):
            run("ip", "address", "add", f"{address}/32", "dev", "lo")
        self.write_credentials()
        self.write_node_settings()
        self.start("etcd", "--data-dir=etcd")
        self.start("containerd", "--config=containerd.toml")
        self.start_api_server()
        archives = [
            BUILD / "covtrace-image.tar",
            self.build_image("localhost/pause:1", build("pause.c", "gcc -O2")),
            self.build_image(SERVICE_IMAGE, service or build("service.c")),
        ]
        eventually(lambda: succeeds("ctr", "version"), "containerd")
        for archive in archives:
            run("ctr", "--namespace=k8s.io", "images", "import", archive)
        self.await_api_server()
        self.start_node()

    def start(self, program, *arguments):
        with open(self.folder / f"{program}.log", "a") as log:
            self.processes[program] = subprocess.Popen(
                [program, *arguments], cwd=self.folder, stdout=log, stderr=log
            )

    def stop(self, program):
        self.processes[program].kill()
        self.processes[program].wait()

    def write(self, name, content):
        (self.folder / name).write_text(
            content if isinstance(content, str) else json.dumps(content)
        )

    def build_image(self, name, program):
        context = self.folder / program.name
        make_image(context / "root", program)
        (context / "Containerfile").write_text(
            'FROM scratch\nCOPY root/ /\nENTRYPOINT ["/app/server"]\n'
        )
        archive = context / "image.tar"
        options = ["--storage-driver=vfs", "--pull-never", "--isolation=chroot"]
        run("buildah", "build", *options, f"--tag=oci-archive:{archive}:{name}", context)
        return archive

    def write_credentials(self):
        """One key and certificate serve every purpose, and one token every client but the agent."""
        run(
            *"openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=api-server".split(),
            *(
                "-addext",
                f"subjectAltName=IP:{API_ADDRESS}",
                "-keyout",
                "key",
                "-out",
                "certificate",
            ),
            cwd=self.folder,
        )
        self.token = secrets.token_hex(16)
        self.write("tokens", f"{self.token},admin,1,system:masters\n")
        server = {
            "server": f"https://{API_ADDRESS}",
            "certificate-authority": str(self.folder / "certificate"),
        }
        configuration = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        }
        self.write("kubeconfig", configuration)

    def write_node_settings(self):
        addresses = {
            "type": "host-local",
            "dataDir": "/run/addresses",
            "subnet": "10.88.0.0/16",
            "routes": [{"dst": f"{API_ADDRESS}/32"}, {"dst": f"{NODE_ADDRESS}/32"}],
        }
        bridge = {"type": "bridge", "bridge": "pods", "isGateway": True, "ipam": addresses}
        self.write(
            "cni/pods.conflist", {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}
        )
        snapshotters = ("aufs", "btrfs", "zfs", "devmapper")
        unwanted = ["internal.v1.opt", *(f"snapshotter.v1.{name}" for name in snapshotters)]
        self.write(
            "containerd.toml",
            f"""
            version = 2
            disabled_plugins = {json.dumps([f"io.containerd.{name}" for name in unwanted])}
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "localhost/pause:1"
            restrict_oom_score_adj = true
            disable_apparmor = true
            cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{self.folder}/cni" }}
            """,
        )
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "cgroupDriver": "cgroupfs",
            "protectKernelDefaults": True,
            "failSwapOn": False,
            "oomScoreAdj": 0,
            "makeIPTablesUtilChains": False,
            "resolvConf": "",
            "volumePluginDir": "/run/volume-plugins",
            "evictionHard": {"memory.available": "100Mi"},
            "imageGCHighThresholdPercent": 100,
            "authentication": {"x509": {"clientCAFile": str(self.folder / "certificate")}},
            "featureGates": {"KubeletCrashLoopBackOffMax": True},
            "crashLoopBackOff": {"maxContainerRestartPeriod": "1s"},
        }
        self.write("kubelet.json", kubelet)

    def start_api_server(self):
        self.start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--secure-port=443",
            f"--advertise-address={NODE_ADDRESS}",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--tls-cert-file=certificate",
            "--tls-private-key-file=key",
            "--token-auth-file=tokens",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=certificate",
            "--service-account-signing-key-file=key",
            "--kubelet-preferred-address-types=InternalIP",
            "--kubelet-client-certificate=certificate",
            "--kubelet-client-key=key",
        )

    def await_api_server(self):
        eventually(lambda: succeeds("kubectl", "get", "--raw=/readyz"), "the API server")

    def start_node(self):
        role = "--clusterrole=system:kubelet-api-admin"
        kubectl("create", "clusterrolebinding", "kubelet", role, "--user=api-server")
        alone = ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"]
        self.start("kube-scheduler", *alone)
        self.start(
            "kube-controller-manager",
            *alone,
            "--root-ca-file=certificate",
            "--service-account-private-key-file=key",
            "--flex-volume-plugin-dir=/run/volume-plugins",
        )
        self.start(
            "kubelet",
            "--kubeconfig=kubeconfig",
            "--config=kubelet.json",
            f"--node-ip={NODE_ADDRESS}",
        )
        ready = ["wait", "--for=condition=Ready", "node/node1", "--timeout=1s"]
        eventually(lambda: succeeds("kubectl", *ready), "the node")
        eventually(lambda: succeeds("kubectl", "get", "serviceaccount/default"), "the controllers")

    def stop_agents(self):
        """The sandbox's end would kill them, perhaps while they close links, and that leaks."""
        self.stop("kubelet")
        for pid in list_agents():
            os.kill(pid, signal.SIGTERM)
        eventually(lambda: not list_agents(), "the agents to end")
