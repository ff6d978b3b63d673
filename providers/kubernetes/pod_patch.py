"""Merges --k8s_pod_patch into our pod. It may add anything, but not undo what a run relies on."""

import json
from collections.abc import Iterator
from typing import Any

from accelbench import errors, files
from accelbench.config import secrets, text_files
from accelbench.config.tree import Node, Origin
from accelbench.config.yaml_reader import YamlReader
from accelbench.providers.kubernetes import pod
from accelbench.providers.kubernetes.cluster import Json

_MERGE_KEYS = {
    **dict.fromkeys(("containers", "initContainers", "volumes", "env", "imagePullSecrets"), "name"),
    "volumeMounts": "mountPath",
}
"""Items of these lists are merged with ours of the same key. Other lists replace ours."""
_ADDED_TO = (
    "tolerations",
    "requiredDuringSchedulingIgnoredDuringExecution",
    "preferredDuringSchedulingIgnoredDuringExecution",
)
_MAPS_OF_TEXT = ("labels", "annotations", "nodeSelector")
_DEADLINE = "it keeps the run's deadline"
_MACHINE = ("spec", "containers", 0)
_KEPT: dict[tuple[str | int, ...], str] = {
    ("spec", "restartPolicy"): "a restarted pod would have lost the run's jobs",
    ("spec", "activeDeadlineSeconds"): "use --timeout_minutes",
    ("spec", "subdomain"): "the pods find each other by it",
    ("spec", "hostname"): "the pods find each other by it",
    ("spec", "nodeName"): "use --k8s_node_selector=kubernetes.io/hostname=NAME",
    (*_MACHINE, "command"): _DEADLINE,
    (*_MACHINE, "args"): _DEADLINE,
    (*_MACHINE, "restartPolicy"): "a restarted pod would have lost the run's jobs",
    (*_MACHINE, "image"): "use --container_image",
    (*_MACHINE, "resources", "limits", "nvidia.com/gpu"): "use --gpu_count",
    (*_MACHINE, "resources", "limits", "google.com/tpu"): "use --tpu_type",
}
_ONLY_ADDED_TO: dict[tuple[str | int, ...], str] = {
    ("metadata", "labels"): "accelbench finds its pods by them",
    ("spec", "nodeSelector"): "the samples would name hardware that did not run",
    ("spec", "affinity"): "it places the pods as the flags ask; use --k8s_node_selector",
    (*_MACHINE, "resources"): "a flag has set it",
}


def applied(template: Json, file: str) -> Json:
    patch = read(file)
    try:
        result: Json = _merged(template, patch, ())
    except ValueError as error:
        raise errors.Config.InvalidValue(f"{file}: {error}") from None
    for path, reason in _undone(template, result):
        raise errors.Config.InvalidValue(f"{file} may not change {_dotted(path)}: {reason}.")
    for container in result["spec"]["containers"][1:]:
        if "image" not in container:
            raise errors.Config.InvalidValue(
                f"{file}: the container '{container['name']}' has no image. To change ours, "
                f"call it '{pod.CONTAINER}'."
            )
    return result


def digest(file: str) -> str:
    """It changes with what the patch says, and not with its name or its layout."""
    return files.digest(json.dumps(read(file), sort_keys=True))


def read(file: str) -> Json:
    path = files.user_path(file)
    root = Node(YamlReader().read(text_files.read(path), str(path)), "", Origin(str(path)))
    root.allow_keys(("apiVersion", "kind", "metadata", "spec"))
    root.child("metadata").allow_keys(("labels", "annotations"))
    parts = {key: root.child(key).mapping() for key in ("metadata", "spec")}
    if not any(parts.values()):
        raise root.invalid("it holds neither a pod's `metadata` nor its `spec`.")
    if "template" in parts["spec"]:
        raise root.invalid("this is a Job's shape. Give what is under its `spec.template`.")
    patch: Json = json.loads(json.dumps(parts))
    for problem in _problems_in(patch, ""):
        raise root.invalid(problem)
    for name in _secrets_in(patch):
        raise root.invalid(
            f"{name} looks like a secret, which all who may list pods could read. Put it in a "
            "Secret, and name that with valueFrom.secretKeyRef."
        )
    return patch


def _problems_in(value: Any, key: str) -> Iterator[str]:
    if isinstance(value, list):
        for each in value:
            yield from _problems_in(each, key)
    for name, each in value.items() if isinstance(value, dict) else ():
        if name.startswith("$"):
            yield f"directives such as {name} are not supported."
        must_be_text = key in _MAPS_OF_TEXT or (key, name) == ("env", "value")
        if must_be_text and isinstance(each, int | float):
            yield f"Kubernetes takes only text in `{key}`. Put numbers and booleans in quotes."
        yield from _problems_in(each, name)


def _secrets_in(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        name, text = str(value.get("name")), value.get("value")
        if key == "env" and isinstance(text, str) and not text.startswith(("/", "$(")):
            secrets.learn(f"{name}={text}")
            if secrets.are_in(f"{name}={text}"):
                yield name
        for inner, each in value.items():
            yield from _secrets_in(each, inner)
    elif isinstance(value, list):
        for each in value:
            yield from _secrets_in(each, key)
    elif isinstance(value, str) and ("://" in value or key in ("args", "command")):
        secrets.learn(value)
        if secrets.are_in(value):
            yield f"a value of `{key}`"


def _merged(ours: Any, theirs: Any, path: tuple[str, ...]) -> Any:
    """As kubectl's strategic merge: maps are merged, and null takes a key away."""
    key = path[-1] if path else ""
    if isinstance(ours, dict | list) and type(theirs) is not type(ours):
        raise ValueError(
            f"{_dotted(path)} must be a {'map' if isinstance(ours, dict) else 'list'}."
        )
    if isinstance(theirs, dict):
        result = dict(ours) if isinstance(ours, dict) else {}
        for name, value in theirs.items():
            if value is None:
                result.pop(name, None)
            else:
                result[name] = _merged(result.get(name), value, (*path, name))
        return result
    if isinstance(theirs, list) and key in _MERGE_KEYS:
        return _merged_items(ours or [], theirs, path)
    return ours + theirs if isinstance(ours, list) and key in _ADDED_TO else theirs


def _merged_items(ours: list[Json], theirs: list[Any], path: tuple[str, ...]) -> list[Json]:
    key = _MERGE_KEYS[path[-1]]
    result = {each[key]: each for each in ours}
    for each in theirs:
        if not isinstance(each, dict) or not isinstance(name := each.get(key), str):
            raise ValueError(f"each of {_dotted(path)} needs a `{key}`.")
        is_whole = path[-1] in ("volumes", "env")  # Each has one source, so two cannot be merged.
        result[name] = each if is_whole else _merged(result.get(name), each, (*path, name))
    return list(result.values())


def _undone(ours: Json, result: Json) -> Iterator[tuple[tuple[str | int, ...], str]]:
    if _at(result, (*_MACHINE, "name")) != pod.CONTAINER:
        yield _MACHINE[:2], "the first is the machine"
    for path, reason in _KEPT.items():
        if _at(ours, path) != _at(result, path):
            yield path, reason
    for path, reason in _ONLY_ADDED_TO.items():
        if not _holds(_at(result, path), _at(ours, path)):
            yield path, reason


def _holds(whole: Any, part: Any) -> bool:
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(_holds(whole.get(k), v) for k, v in part.items())
    if (
        isinstance(part, list) and part and part[0].keys() & {"topologyKey", "weight"}
    ):  # They add up.
        return isinstance(whole, list) and whole[: len(part)] == part
    return part is None or bool(whole == part)


def _at(value: Any, path: tuple[str | int, ...]) -> Any:
    for step in path:
        try:
            value = value[step]
        except (KeyError, IndexError, TypeError):
            return None
    return value


def _dotted(path: tuple[str | int, ...]) -> str:
    return ".".join(pod.CONTAINER if step == 0 else str(step) for step in path)
