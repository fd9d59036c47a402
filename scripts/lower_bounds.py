"""Print each core dependency of pyproject.toml, pinned to its lower bound, with its environment marker."""

import re
import tomllib
from pathlib import Path

REQUIREMENT = re.compile(r"(?P<name>[\w.-]+)[^;]*>=\s*(?P<bound>[^,;\s]+)[^;]*(?P<marker>;.*)?")

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
for requirement in project["dependencies"]:
    match = REQUIREMENT.fullmatch(requirement)
    if match is None:
        raise SystemExit(f"dependency {requirement!r} has no lower bound")
    print(match.expand(r"\g<name>==\g<bound>\g<marker>"))
