"""PKB's `units`: pint's quantities. Any unit is an attribute, as in `units.mebibyte`."""

from typing import Any

import pint

_registry: Any = pint.UnitRegistry()
# PKB's modules write KB for kB, and Kubernetes's Ki and Mi.
for _definition in ("K- = 1000", "Ki = kibibyte", "Mi = mebibyte"):
    _registry.define(_definition)
pint.set_application_registry(_registry)  # type: ignore[no-untyped-call]

DimensionalityError, UndefinedUnitError = pint.DimensionalityError, pint.UndefinedUnitError
ParseExpression = _registry.parse_expression


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(_registry, name)
