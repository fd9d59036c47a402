"""Write docs/api.md from the docstrings of the public names."""

import inspect
import re
from importlib import import_module
from pathlib import Path

from arcvec import Proximity

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
PACKAGES = ["arcvec", "arcvec.evaluation", "arcvec.report", "arcvec.serve"]
PAGE_HEADER = """# API reference

`scripts/api_reference.py` makes this page from the docstrings. [Python](python.md) is the introduction."""
# Methods that only arcvec's own modules call.
INTERNAL_METHODS = {"compute_basis", "to_events", "is_zero", "concatenate", "permute_nodes"}
INTERNAL_METHODS |= {
    "build_series",
    "build_training_series",
    "filter_edges",
    "filter_events",
    "digest",
    "copy_provenance",
    "to_sequences",
    "with_schema",
}
SECTION_TITLE = re.compile(r"^(\w+)\n-{3,}\n", re.MULTILINE)


def format_signature(value):
    """Format the signature without `self` and without annotations, which print differently in each Python version."""
    parameters = inspect.signature(value).parameters.values()
    unannotated = [
        parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"
    ]
    return str(inspect.Signature(unannotated))


def format_field_list(text):
    """Convert a numpydoc section to a Markdown list. An unindented line, such as `k : int`, starts each item."""
    items = []
    for item in re.split(r"\n(?=\S)", text):
        heading, *description = map(str.strip, item.split("\n"))
        names, _, type_name = heading.partition(" : ")
        term = ", ".join(f"`{name}`" for name in names.split(", ")) + (f" ({type_name})" if type_name else "")
        items.append(f"- {term}: {' '.join(description)}" if description else f"- {term}")
    return "\n".join(items)


def render_docstring(docstring):
    """Yield the Markdown blocks of a numpydoc docstring."""
    summary, *sections = SECTION_TITLE.split(inspect.cleandoc(docstring))
    yield re.sub(r"^>>>.*", lambda example: f"```pycon\n{example[0]}\n```", summary.strip(), flags=re.M | re.S)
    for title, text in zip(sections[::2], map(str.strip, sections[1::2]), strict=True):
        if title == "Examples":
            yield f"```pycon\n{text.replace('  # doctest: +SKIP', '')}\n```"
        elif title == "Parameters":
            yield format_field_list(text)
        else:
            yield f"{title}:\n\n{format_field_list(text) if title == 'Attributes' else text}"


def iter_public_members(cls, public_objects):
    """Yield (name, signature, docstring) for each documented method and property of `cls`.

    Inherited members are included up to the first base class that is in `public_objects`, which has its own entry.
    """
    members = {}
    for base in cls.__mro__:
        if not base.__module__.startswith("arcvec") or (base is not cls and base in public_objects):
            break
        members = vars(base) | members
    for name, member in members.items():
        function = getattr(member, "fget", getattr(member, "__func__", member))
        if name.startswith("_") or name in INTERNAL_METHODS or (name == "fit" and issubclass(cls, Proximity)):
            continue
        if inspect.isfunction(function) and function.__doc__:
            yield name, "" if isinstance(member, property) else format_signature(getattr(cls, name)), function.__doc__


def render_entry(name, value, public_objects):
    """Yield the Markdown blocks of one public function or class, including its members."""
    yield f"### {name}"
    if not (inspect.isclass(value) and issubclass(value, Exception)):
        yield f"`{name}{format_signature(value)}`"
    yield from render_docstring(value.__doc__)
    for member, parameters, docstring in iter_public_members(value, public_objects) if inspect.isclass(value) else ():
        yield f"#### {name}.{member}"
        if parameters:
            yield f"`{member}{parameters}`"
        yield from render_docstring(docstring)


def render_reference():
    """Return the text of docs/api.md."""
    blocks = [PAGE_HEADER]
    for package in map(import_module, PACKAGES):
        public_objects = {name: getattr(package, name) for name in sorted(package.__all__, key=str.lower)}
        blocks += [
            f"## The package {package.__name__}",
            ", ".join(f"[`{name}`](#{name.lower()})" for name in public_objects),
        ]
        for name, value in public_objects.items():
            blocks += render_entry(name, value, list(public_objects.values()))
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_reference(), "utf-8")
