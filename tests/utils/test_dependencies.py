"""The core dependencies in pyproject.toml, and the constraints that `scripts/lower_bounds.py` derives from them."""

import runpy
import tomllib

import pytest
from packaging.requirements import Requirement


@pytest.fixture
def requirements(request):
    project = tomllib.loads((request.config.rootpath / "pyproject.toml").read_text())["project"]
    return [Requirement(line) for line in project["dependencies"]]


@pytest.mark.parametrize(
    ("platform", "machine", "expected"),
    [("darwin", "x86_64", False), ("darwin", "arm64", True), ("linux", "x86_64", True)],
)
def test_only_intel_macs_exclude_numba_0_63(requirements, platform, machine, expected):
    environment = {"sys_platform": platform, "platform_machine": machine}
    active = [entry for entry in requirements if not entry.marker or entry.marker.evaluate(environment)]
    assert all("0.63.0" in entry.specifier for entry in active if entry.name == "numba") == expected


def test_lower_bounds_are_exact_versions_with_the_same_markers(requirements, request, capsys):
    runpy.run_path(str(request.config.rootpath / "scripts" / "lower_bounds.py"))
    constraints = map(Requirement, capsys.readouterr().out.splitlines())
    for requirement, constraint in zip(requirements, constraints, strict=True):
        (pin,) = constraint.specifier
        assert (constraint.name, constraint.marker, pin.operator) == (requirement.name, requirement.marker, "==")
        assert f">={pin.version}" in map(str, requirement.specifier)
