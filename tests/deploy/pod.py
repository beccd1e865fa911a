"""Runs a rendered pod as a local process, with folders in place of its volumes."""

import http.client
import os
import re
import socket
import subprocess
from pathlib import Path
from typing import Any

from common import BINARY, PATIENCE_SECONDS, wait_for
from helm import Manifest

Secrets = dict[str, dict[str, str]]


class Pod:
    def __init__(
        self, name: str, spec: Manifest, volumes: dict[str, Path], secrets: Secrets, root: Path
    ) -> None:
        """Starts the pod. `root` is an empty folder, which the pod's user cannot write to."""
        self.name = name
        self._spec = spec
        (self._container,) = spec["containers"]
        self._root = root
        self._mounts = {
            mount["mountPath"]: volumes[mount["name"]] for mount in self._container["volumeMounts"]
        }
        (root / "bin").mkdir()
        (root / "bin/tidemill").symlink_to(BINARY)
        self._environment = self._read_environment(secrets)
        self.token = self._environment["TIDEMILL_TOKEN"]

        # Pods have addresses of their own, but these processes share one.
        (port,) = self._container["ports"]
        self._port = _free_port()
        command = [
            re.sub(r"\$\((\w+)\)", lambda match: self._environment[match[1]], word)
            for word in self._container["command"] + self._container.get("args", [])
        ]
        listen = re.compile(rf"^(--listen=.*):{port['containerPort']}$")
        command = [listen.sub(rf"\1:{self._port}", word) for word in command]
        with (root / "log").open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._context())

    def path(self, inside: str) -> Path:
        """Where a path in the container is on this machine."""
        for mount, folder in self._mounts.items():
            if Path(inside).is_relative_to(mount):
                return folder / Path(inside).relative_to(mount)
        return self._root / inside.lstrip("/")

    def log(self) -> str:
        return (self._root / "log").read_text()

    def exec(self, *command: str) -> str:
        done = subprocess.run(
            command,
            capture_output=True,
            encoding="utf-8",
            timeout=PATIENCE_SECONDS,
            **self._context(),
        )
        assert done.returncode == 0, f"{command} gave {done.returncode}:\n{done.stderr}"
        return str(done.stdout)

    def get(self, route: str, host: str = "10.1.2.3", token: str = "") -> tuple[int, str]:
        """Asks on loopback. `host` is only the header, in which probes give the pod's address."""
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=PATIENCE_SECONDS)
        headers = {"Host": f"{host}:{self._port}"}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        try:
            connection.request("GET", route, headers=headers)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except ConnectionError as error:
            return 0, str(error)
        finally:
            connection.close()

    def wait_until_ready(self) -> None:
        wait_for(self._passes_probes)

    def stop(self) -> None:
        """Sends SIGTERM, and expects a clean exit within the grace period."""
        self.process.terminate()
        code = self.process.wait(self._spec["terminationGracePeriodSeconds"])
        assert code == 0, f"{self.name} gave {code}:\n{self.log()}"

    def _passes_probes(self) -> bool:
        assert self.process.poll() is None, f"{self.name} has exited:\n{self.log()}"
        probes = [value for key, value in self._container.items() if key.endswith("Probe")]
        (port,) = self._container["ports"]
        assert all(probe["httpGet"]["port"] == port["name"] for probe in probes)
        return all(self.get(probe["httpGet"]["path"])[0] == 200 for probe in probes)

    def _read_environment(self, secrets: Secrets) -> dict[str, str]:
        environment = {
            "PATH": f"{self._root}/bin:/usr/bin:/bin",
            "HOME": str(self._root),
            "TMPDIR": str(self.path("/tmp")),
        }
        for source in self._container.get("envFrom", []):
            environment |= secrets[source["secretRef"]["name"]]
        for variable in self._container["env"]:
            match variable:
                case {"value": str(value)}:
                    value = str(self.path(value)) if value.startswith("/") else value
                case {"valueFrom": {"secretKeyRef": {"name": secret, "key": key}}}:
                    value = secrets[secret][key]
                case {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}:
                    value = self.name
                case _:
                    raise AssertionError(f"cannot supply {variable}")
            environment[variable["name"]] = value
        # Without these, a pod that names a bucket would look for a cloud and its credentials.
        assert environment["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:")
        assert environment["AWS_ACCESS_KEY_ID"] and environment["AWS_SECRET_ACCESS_KEY"]
        return environment

    def _context(self) -> dict[str, Any]:
        context: dict[str, Any] = {
            "cwd": self.path(self._container["workingDir"]),
            "env": self._environment,
            "stdin": subprocess.DEVNULL,
        }
        if os.geteuid() == 0:
            security = self._spec["securityContext"]
            context["user"] = security["runAsUser"]
            context["group"] = security["runAsGroup"]
            context["extra_groups"] = [security["fsGroup"]]
        return context


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
