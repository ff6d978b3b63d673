"""Google's own descriptions of its APIs, which say what a route, a parameter and a body may be."""

import json
import re
from functools import cache
from importlib import resources

_JSON_TYPES = {
    "object": dict,
    "array": list,
    "string": str,
    "boolean": bool,
    "integer": int,
    "number": (int, float),
}
_DOCUMENTS = ("compute.v1", "tpu.v2", "cloudresourcemanager.v1", "orgpolicy.v2")


class Violation(Exception):
    """The message does not fit the API."""


class Method:
    def __init__(self, document, description):
        self.id = description["id"]
        self.verb = description["httpMethod"]
        self._document = document
        self._description = description
        path = document["servicePath"] + description["flatPath"]
        self.pattern = "/" + re.sub(r"\{\w+\}", "([^/:]+)", path)

    def check_query(self, query):
        known = {*self._description.get("parameters", ()), *self._document["parameters"], "$alt"}
        if unknown := query.keys() - known:
            raise Violation(f"{self.id} has no parameter {unknown}")

    def check(self, part, value):
        """`part` is request or response."""
        if schema := self._description.get(part):
            self._check(schema, value, f"{self.id} {part}", is_input=part == "request")

    def _check(self, schema, value, where, is_input):
        described = schema.get("description", "")
        if is_input and (schema.get("readOnly") or described.startswith("[Output Only]")):
            raise Violation(f"{where} is for output only")
        schema = self._document["schemas"][schema["$ref"]] if "$ref" in schema else schema
        if not isinstance(value, _JSON_TYPES.get(schema["type"], object)):
            raise Violation(f"{where} must be of type {schema['type']}, not {value!r}")
        if value not in schema.get("enum", [value]):
            raise Violation(f"{where} cannot be {value!r}")
        if isinstance(value, str) and not re.fullmatch(schema.get("pattern", "(?s).*"), value):
            raise Violation(f"{where} must match {schema['pattern']}, unlike {value!r}")
        if schema["type"] == "array":
            for index, item in enumerate(value):
                self._check(schema["items"], item, f"{where}[{index}]", is_input)
        for key, item in value.items() if schema["type"] == "object" else ():
            inner = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
            if inner is None:
                raise Violation(f"{where} has no field {key}")
            self._check(inner, item, f"{where}.{key}", is_input)


@cache
def methods(names=_DOCUMENTS):
    def walk(document, holder):
        for description in holder.get("methods", {}).values():
            yield Method(document, description)
        for inner in holder.get("resources", {}).values():
            yield from walk(document, inner)

    folder = resources.files("googleapiclient") / "discovery_cache/documents"
    documents = [json.loads((folder / f"{name}.json").read_bytes()) for name in names]
    return {method.id: method for document in documents for method in walk(document, document)}
