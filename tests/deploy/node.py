"""A made-up GPU node, and the `podman run` options that its kubelet or Docker would give the exporter there."""

import os

from tests.support import stub
from tests.support.sick_gpu import NVIDIA_SMI, held_open

NAME = "gpu-node-7"


class Node:
    """A node's files. `root` stands for its /, and only host paths below that are ever mounted."""

    def __init__(self, root, library):
        self.root, self._library = root, library
        self.pids = []
        """The processes that its driver lists."""
        self.write("etc/passwd", "ada:x:4242:4242::/home/ada:/bin/sh\n")
        for folder in ("var/log/containers", "var/log/pods", "dev"):
            (root / folder).mkdir(parents=True)
        (root / "var/log/pods").chmod(0o750)
        self.device = self.write("dev/nvidia0", "", 0o666)
        os.mkfifo(root / "dev/kmsg", 0o600)
        self.kmsg = (root / "dev/kmsg").open("r+b", buffering=0)
        """Write the kernel's records to this, and close it at the end."""
        history = root / "var/lib/nvgpu-exporter"  # as the init container leaves it
        history.mkdir(parents=True)
        os.chown(history, 0, 65534)
        history.chmod(0o2770)

    def write(self, path, text, mode=0o644):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(mode)
        return file

    def driver_options(self):
        """What the toolkit adds."""
        variables = stub.environment("/driver", pids=self.pids) | held_open()
        return [
            f"--volume={self._library}:/driver/{stub.LIBRARY_NAME}:ro",
            f"--volume={NVIDIA_SMI}:/usr/bin/nvidia-smi:ro",
            f"--volume={self.device}:/dev/nvidia0",
            *_variables(variables),
        ]

    def pod_options(self, release, secrets=None, container=None):
        """`privileged` gives only capabilities: the node's devices are made up, and this machine's are not ours."""
        pod, container = release.pod, container or release.container
        limits = container["securityContext"]
        user = pod["securityContext"] | limits
        secrets = release.secrets() | (secrets or {})
        volumes = {volume["name"]: self._volume(volume, secrets) for volume in pod["volumes"]}
        fields = {"spec.nodeName": NAME, "metadata.name": "exporter-x1"}
        return [
            f"--user={user['runAsUser']}:{user['runAsGroup']}",
            *(f"--group-add={group}" for group in user.get("supplementalGroups", ())),
            f"--pid={'host' if pod['hostPID'] else 'private'}",
            f"--memory={container['resources']['limits']['memory'].replace('Mi', 'm')}",
            f"--read-only={limits['readOnlyRootFilesystem']}",
            *([] if limits.get("allowPrivilegeEscalation", True) else ["--security-opt=no-new-privileges"]),
            *(["--cap-add=SYS_ADMIN,SYS_PTRACE"] if limits["privileged"] else []),
            *(f"--cap-{verb}={name}" for verb, names in limits.get("capabilities", {}).items() for name in names),
            *(
                f"--volume={volumes[mount['name']]}:{mount['mountPath']}:{'ro' if mount.get('readOnly') else 'rw'}"
                for mount in container["volumeMounts"]
            ),
            *_variables(
                {
                    variable["name"]: variable.get("value") or fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]
                    for variable in container["env"]
                }
            ),
        ]

    def service_options(self, service):
        return [
            *(f"--{key}={service[key]}" for key in ("pid", "user", "uts") if key in service),
            f"--read-only={service['read_only']}",
            *(f"--cap-drop={name}" for name in service["cap_drop"]),
            *(f"--volume={self.root}{each['source']}:{each['target']}:ro" for each in service.get("devices", ())),
            *(f"--security-opt={option.replace(':', '=')}" for option in service["security_opt"]),
            *map(self._service_volume, service.get("volumes", ())),
            *_variables(service.get("environment", {})),
        ]

    def _service_volume(self, mount):
        if mount["type"] == "volume":
            access = "ro" if mount.get("read_only") else "rw"
            return f"--volume={self.root.name}-{mount['source']}:{mount['target']}:{access}"
        return f"--volume={self.root}{mount['source']}:{mount['target']}:ro"

    def _volume(self, volume, secrets):
        if "hostPath" in volume:
            return f"{self.root}{volume['hostPath']['path']}"
        if "emptyDir" in volume:
            (folder := self.root / "pod" / volume["name"]).mkdir(parents=True, exist_ok=True)
            folder.chmod(0o777)
            return folder
        data = secrets[volume["secret"]["secretName"]]
        for item in volume["secret"].get("items") or [{"key": key, "path": key} for key in data]:
            self.write(f"secrets/{volume['name']}/{item['path']}", data[item["key"]].decode())
        return self.root / "secrets" / volume["name"]


def _variables(variables):
    return [f"--env={name}={value}" for name, value in variables.items()]
