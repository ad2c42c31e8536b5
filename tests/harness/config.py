"""Sections of the server's configuration file."""

import json

from harness.run import Json

QUICK_EVICTION = '[timeouts]\nheartbeat = "200ms"\neviction = "3s"\n'


def _as_toml(value: object) -> str:
    """A JSON string, number or boolean is also valid TOML."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_as_toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(_as_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def providers_config(**tables: Json) -> str:
    """Returns a `[providers.NAME]` table for each keyword."""
    lines = []
    for name, table in tables.items():
        lines += [f"[providers.{json.dumps(name)}]", *(f"{key} = {_as_toml(value)}" for key, value in table.items())]
    return "\n".join(lines)
