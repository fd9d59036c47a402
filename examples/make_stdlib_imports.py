"""Print the imports among the running Python's standard modules, as in stdlib-imports.csv."""

import ast
import sys
import sysconfig
from pathlib import Path

stdlib_directory = Path(sysconfig.get_path("stdlib"))
public_modules = {name for name in sys.stdlib_module_names if not name.startswith("_")}
edges = set()
for module in public_modules - {"idlelib", "lib2to3", "turtledemo"}:
    for path in [*stdlib_directory.glob(f"{module}.py"), *stdlib_directory.glob(f"{module}/**/*.py")]:
        if {"test", "tests"} & set(path.relative_to(stdlib_directory).parts):
            continue
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                edges |= {(module, alias.name.partition(".")[0]) for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                edges.add((module, node.module.partition(".")[0]))

print("module,imports")
for module, imported in sorted(edges):
    if imported in public_modules and imported != module:
        print(f"{module},{imported}")
