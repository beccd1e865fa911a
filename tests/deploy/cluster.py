"""Stands in for Kubernetes: it keeps Secrets and volumes, and runs each StatefulSet's pods."""

import base64
import os
import shutil
import tempfile
from pathlib import Path

import kubernetes_validate

import helm
from helm import Manifest, Release
from pod import Pod, Secrets

KUBERNETES_VERSION = "1.37"


def validate(release: Release) -> None:
    """Checks each object against Kubernetes' schemas, which lack the Prometheus Operator's."""
    for manifest in release.values():
        if not manifest["apiVersion"].startswith("monitoring.coreos.com/"):
            kubernetes_validate.validate(manifest, KUBERNETES_VERSION, strict=True)


class Cluster:
    def __init__(self) -> None:
        self.secrets: Secrets = {}
        self.releases: dict[str, Release] = {}
        self.pods: dict[str, Pod] = {}
        self._started: list[Pod] = []
        # pytest's own folders are closed to the pods' user.
        self._root = Path(tempfile.mkdtemp(prefix="tidemill-pods."))
        self._root.chmod(0o755)

    def close(self) -> None:
        for pod in self._started:
            pod.process.kill()
            pod.process.wait()
            print(f"The log of {pod.name}:\n{pod.log()}")
        for folder, _, _ in os.walk(self._root):
            Path(folder).chmod(0o700)
        shutil.rmtree(self._root)

    def run(self, command: list[str], folder: Path) -> None:
        """Does what this command of a guide would do."""
        match command:
            case ["helm", "upgrade", "--install", *arguments]:
                self.apply(helm.template(arguments, folder))
            case ["kubectl", "create", "secret", "generic", name, *literals]:
                pairs = (word.removeprefix("--from-literal=").partition("=") for word in literals)
                self.secrets[name] = {key: value for key, _, value in pairs}
            case ["kubectl", "rollout", "status", target]:
                name = target.removeprefix("statefulset/")
                for number in range(self.releases[name]["StatefulSet"]["spec"]["replicas"]):
                    self.pods[f"{name}-{number}"].wait_until_ready()
            case ["kubectl", "exec", name, "--", *inside]:
                self.pods[name].exec(*inside)
            case _:
                raise AssertionError(f"cannot stand in for {command}")

    def apply(self, release: Release) -> None:
        """Starts the missing pods. If their template has changed, replaces the others in turn."""
        validate(release)
        name = release["StatefulSet"]["metadata"]["name"]
        spec = release["StatefulSet"]["spec"]
        old = self.releases.get(name, release)["StatefulSet"]["spec"]
        self.releases[name] = release
        self._write_files(release["ConfigMap"])
        for number in reversed(range(max(spec["replicas"], old["replicas"]))):
            pod = self.pods.get(f"{name}-{number}")
            if number >= spec["replicas"]:
                self.pods.pop(f"{name}-{number}").stop()
            elif pod is None:
                self.start_pod(name, number)
            elif spec["template"] != old["template"]:
                pod.stop()
                self.start_pod(name, number).wait_until_ready()

    def start_pod(self, release: str, number: int) -> Pod:
        name = f"{release}-{number}"
        stateful_set = self.releases[release]["StatefulSet"]["spec"]
        spec = stateful_set["template"]["spec"]
        group = spec["securityContext"]["fsGroup"]
        root = self._root / f"pod-{len(self._started)}"
        root.mkdir()
        volumes = {}
        for volume in spec["volumes"]:
            match volume:
                case {"configMap": {"name": files}}:
                    folder = self._root / f"files-{files}"
                case {"persistentVolumeClaim": {"claimName": claim}}:
                    assert (
                        self.releases[release]["PersistentVolumeClaim"]["metadata"]["name"] == claim
                    )
                    folder = _volume(self._root / f"claim-{claim}", group)
                case {"emptyDir": _}:
                    folder = _volume(root / f"volume-{volume['name']}", group)
                case _:
                    raise AssertionError(f"cannot supply {volume}")
            volumes[volume["name"]] = folder
        for template in stateful_set.get("volumeClaimTemplates", []):
            claim = template["metadata"]["name"]
            volumes[claim] = _volume(self._root / f"claim-{claim}-{name}", group)
        pod = Pod(name, spec, volumes, self.secrets, root)
        root.chmod(0o555)
        self._started.append(pod)
        self.pods[name] = pod
        return pod

    def _write_files(self, config_map: Manifest) -> None:
        """Lays them out as the kubelet does: each is a link through `..data`, which it replaces."""
        files = {name: text.encode() for name, text in config_map["data"].items()}
        for name, encoded in config_map.get("binaryData", {}).items():
            files[name] = base64.b64decode(encoded, validate=True)
        folder = self._root / f"files-{config_map['metadata']['name']}"
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
        version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
        version.chmod(0o755)
        for name, content in files.items():
            (version / name).write_bytes(content)
            (version / name).chmod(0o444)
            if not (folder / name).is_symlink():
                (folder / name).symlink_to(f"..data/{name}")
        (folder / "..new").symlink_to(version.name)
        (folder / "..new").replace(folder / "..data")
        folder.chmod(0o555)


def _volume(folder: Path, group: int) -> Path:
    """A volume belongs to root, and `fsGroup` lets the pod write to it."""
    if not folder.exists():
        folder.mkdir()
        if os.geteuid() == 0:
            os.chown(folder, 0, group)
        folder.chmod(0o2775)
    return folder
