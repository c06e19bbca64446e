"""Generates config/config.yaml, which is also the reference of all keys, and the schemas: `make generated`."""

import json
import textwrap
from collections.abc import Iterator
from typing import Any

import yaml

from gpuchar.config.model import PRESETS, config_model
from gpuchar.machine import MachineFile
from gpuchar.paths import WORKFLOW

MODEL = config_model(None)
SET_KEYS = ("run", "preset", "devices")
CONFIG_HEADER = """\
# Every key, with its default. Remove the # before a key to set it; a key that is set overrides the preset.
# The other values of the presets quick and full follow the default. docs/configuration.md says how to write values.
"""


def _yaml(value: Any) -> str:
    if value is None:
        return "auto"
    return yaml.safe_dump([value], default_flow_style=True, width=1000, sort_keys=False).strip()[1:-1]


def _sections() -> Iterator[tuple[str, str, list[tuple[str, Any, str]]]]:
    """Each section's name, its summary, and each key's name, default and description."""
    defaults = MODEL().model_dump(mode="json")
    fields = MODEL.model_fields
    yield "", "", [(key, defaults[key], field.description) for key, field in fields.items() if field.description]
    for name, section in fields.items():
        if inner := getattr(section.annotation, "model_fields", None):
            keys = [(key, defaults[name][key], field.description) for key, field in inner.items()]
            yield name, str(section.annotation.__doc__), keys


def config_file() -> str:
    lines = [CONFIG_HEADER.rstrip()]
    presets = {preset: MODEL.model_validate(MODEL.preset_values(preset)).model_dump(mode="json") for preset in PRESETS}
    for name, summary, keys in _sections():
        lines += ["", f"# {summary}", f"{name}:"] if name else [""]
        indent = "  " if name else ""
        for key, default, description in keys:
            lines += textwrap.wrap(description, 118, initial_indent=f"{indent}## ", subsequent_indent=f"{indent}## ")
            line = f"{key}: {_yaml(default)}" if key in SET_KEYS else f"{indent}# {key}: {_yaml(default)}"
            changes = [f"{p}: {_yaml(v[name][key])}" for p, v in presets.items() if name and v[name][key] != default]
            lines.append(f"{line}  # {'; '.join(changes)}" if changes else line)
    return "\n".join(lines) + "\n"


def generated_files() -> dict[str, str]:
    schema = MODEL.model_json_schema()
    return {
        "config/config.yaml": config_file(),
        "workflow/schemas/config.schema.json": json.dumps(schema, indent=1, ensure_ascii=False) + "\n",
        "workflow/schemas/machine.schema.json": json.dumps(MachineFile.model_json_schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        (WORKFLOW / path).write_text(text, encoding="utf-8")
