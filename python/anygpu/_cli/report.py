"""Takes out of the doctor's findings what could tell who made them."""

import re
from pathlib import Path, PurePath
from typing import Any

_PATH = re.compile(r"(?:(?<![\w)])/|[A-Za-z]:\\|~[/\\])[^\"'\n]*")


def _without_paths(value: Any) -> Any:
    """A path may hold spaces, so it is taken to reach the next quote or the line's end."""
    if isinstance(value, dict):
        return {_without_paths(name): _without_paths(one) for name, one in value.items()}
    if isinstance(value, list):
        return list(map(_without_paths, value))
    return _PATH.sub("<path>", value) if isinstance(value, str) else value


def anonymous(findings: dict[str, Any]) -> Any:
    variables = {
        name: "<path>" if re.search(r"[/\\]|^~", value) or Path(value or "?").exists() else value
        for name, value in findings["variables"].items()
    }
    drivers = [PurePath(name).name for name in findings["registered_drivers"]]
    return _without_paths(findings | {"variables": variables, "registered_drivers": drivers})
