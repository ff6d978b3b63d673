"""What a kubelet works out from a pod's spec: variables, the command, the user, and volumes."""

import base64
import os
import re
from pathlib import Path

from tests.lab.hosts import CONTROLLER_ADDRESS
from tests.lab.image import IMAGE
from tests.lab.kubernetes.control_plane import PORT

# Those that containerd grants, by their numbers.
_CAPABILITIES = {"CHOWN": 0, "DAC_OVERRIDE": 1, "FOWNER": 3, "FSETID": 4, "KILL": 5, "SETGID": 6}
_CAPABILITIES |= {"SETUID": 7, "SETPCAP": 8, "NET_BIND_SERVICE": 10, "NET_RAW": 13}
_CAPABILITIES |= {"SYS_CHROOT": 18, "MKNOD": 27, "AUDIT_WRITE": 29, "SETFCAP": 31}
_UNITS = {"": 1, "m": 1e-3, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12}
_UNITS |= {"Ki": 2**10, "Mi": 2**20, "Gi": 2**30, "Ti": 2**40}


class Waiting(Exception):
    """A container cannot start yet. The arguments are the reason and the message."""


def quantity(text):
    number, unit = re.fullmatch(r"([\d.]+)(\D*)", text).groups()
    return float(number) * _UNITS[unit]


def expand(text, variables):
    """`$(NAME)` is replaced if it is defined, and `$$` is one `$`."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[1] is None else variables.get(m[1], m[0]), text
    )


def _field(pod, path):
    if entry := re.fullmatch(r"metadata\.(\w+)\['(.+)'\]", path):
        return pod["metadata"].get(entry[1], {}).get(entry[2], "")
    part, name = path.split(".")
    value = pod[part].get(name, {})
    if isinstance(value, dict):
        return "\n".join(f'{key}="{value[key]}"' for key in sorted(value))
    return value


def _contents(api, kind, reference):
    """Of a secret or a configmap."""
    name = reference.get("secretName") or reference["name"]
    found = api.get(f"{kind}s", name)
    if found is None and not reference.get("optional"):
        raise Waiting("CreateContainerConfigError", f'{kind} "{name}" not found')
    data, binary = ((found or {}).get(part, {}) for part in ("data", "binaryData"))
    if kind == "secret":
        data, binary = {}, data
    encoded = {key: value.encode() for key, value in data.items()}
    return encoded | {key: base64.b64decode(value) for key, value in binary.items()}


def variables(api, pod, container):
    found = {"KUBERNETES_SERVICE_HOST": CONTROLLER_ADDRESS, "KUBERNETES_SERVICE_PORT": str(PORT)}
    for source in container.get("envFrom", ()):
        [key] = set(source) - {"prefix"}
        contents = _contents(api, key.removesuffix("Ref").lower(), source[key])
        found |= {source.get("prefix", "") + name: v.decode() for name, v in contents.items()}
    for variable in container.get("env", ()):
        name = variable["name"]
        match variable.get("valueFrom"):
            case None:
                found[name] = expand(variable.get("value", ""), found)
            case {"fieldRef": {"fieldPath": path}}:
                found[name] = _field(pod, path)
            case {"secretKeyRef": reference} | {"configMapKeyRef": reference}:
                kind = "Secret" if "secretKeyRef" in variable["valueFrom"] else "ConfigMap"
                contents, key = _contents(api, kind.lower(), reference), reference["key"]
                if key in contents:
                    found[name] = contents[key].decode()
                elif not reference.get("optional"):
                    where = f"{kind} {api.namespace}/{reference['name']}"
                    message = f"couldn't find key {key} in {where}"
                    raise Waiting("CreateContainerConfigError", message)
            case other:
                raise NotImplementedError(other)
    return found


def command(container, image, defined):
    own, arguments = (
        [expand(w, defined) for w in container.get(k, ())] for k in ("command", "args")
    )
    return own + arguments if own else [*image.entrypoint, *(arguments or image.cmd)]


def identity(pod, container, image):
    """Returns the settings for `confine`, and the user's home."""
    context = pod["spec"].get("securityContext", {}) | container.get("securityContext", {})
    uid = context.get("runAsUser", image.user)
    if context.get("runAsNonRoot") and uid == 0:
        message = "container has runAsNonRoot and image will run as root"
        raise Waiting("CreateContainerConfigError", f'{message} (pod: "{pod["metadata"]["name"]}")')
    # The one ordinary user of the lab's Debian is in no image.
    accounts = [line.split(":") for line in (IMAGE / "etc/passwd").read_text().splitlines()]
    known = {int(a[2]): (int(a[3]), a[5]) for a in accounts if a[0] != "bench"}
    gid, home = known.get(uid, (0, "/"))
    gid = context.get("runAsGroup", gid)
    changes = context.get("capabilities", {})
    kept = set() if "ALL" in changes.get("drop", ()) else set(_CAPABILITIES)
    kept = kept - set(changes.get("drop", ())) | set(changes.get("add", ()))
    groups = [gid, *context.get("supplementalGroups", ()), context.get("fsGroup", gid)]
    return {
        "uid": uid,
        "gid": gid,
        "groups": sorted(set(groups)),
        "capabilities": [number for name, number in _CAPABILITIES.items() if name in kept],
        "no_new_privileges": context.get("allowPrivilegeEscalation") is False,
        "is_read_only": context.get("readOnlyRootFilesystem", False),
    }, home


def _files(api, pod, kind, source):
    """Maps paths to their content and their own mode."""
    items = source.get("items")
    if kind == "serviceAccountToken":
        bound = {"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"]}
        account = pod["spec"]["serviceAccountName"]
        reply = api.post("serviceaccounts", f"{account}/token", {"spec": {"boundObjectRef": bound}})
        return {source["path"]: (reply["status"]["token"].encode(), None)}
    if kind == "downwardAPI":
        fields = ((item, _field(pod, item["fieldRef"]["fieldPath"])) for item in items)
        return {item["path"]: (text.encode(), item.get("mode")) for item, text in fields}
    if kind == "projected":
        parts = (_files(api, pod, *next(iter(each.items()))) for each in source["sources"])
        return {path: file for part in parts for path, file in part.items()}
    contents = _contents(api, kind.lower(), source)
    items = items or [{"key": key, "path": key} for key in contents]
    return {item["path"]: (contents[item["key"]], item.get("mode")) for item in items}


def make_volume(api, pod, volume, folder):
    """Returns its folder, whether it is read-only, and the options of its tmpfs if it has one."""
    [kind] = set(volume) - {"name"}
    source, group = volume[kind], pod["spec"].get("securityContext", {}).get("fsGroup")
    folder.mkdir(parents=True, exist_ok=True)
    if kind == "emptyDir":
        folder.chmod(0o777)
        _give_to(group, folder)
        size = f",size={quantity(source['sizeLimit']):.0f}" if "sizeLimit" in source else ""
        return folder, False, f"mode=1777{size}" if source.get("medium") == "Memory" else None
    if kind in ("persistentVolumeClaim", "ephemeral"):
        name = source.get("claimName", f"{pod['metadata']['name']}-{volume['name']}")
        claim = api.get("persistentvolumeclaims", name)
        behind = api.get("persistentvolumes", claim["spec"]["volumeName"])
        folder = Path(behind["spec"]["hostPath"]["path"])
        if not source.get("readOnly"):
            _give_to(group, folder)
        return folder, source.get("readOnly", False), None
    if kind not in ("secret", "configMap", "downwardAPI", "projected"):
        raise NotImplementedError(volume)
    for path, (content, mode) in _files(api, pod, kind, source).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
        (folder / path).chmod(mode or source["defaultMode"])
        _give_to(group, folder / path, 0o440)
    return folder, True, None


def _give_to(group, path, mode=0o2770):
    if group is not None:
        os.chown(path, -1, group)
        path.chmod(path.stat().st_mode | mode)
