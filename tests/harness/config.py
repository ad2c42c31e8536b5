"""Sections of the server's configuration file."""

import json

from harness.run import Json

QUICK_EVICTION = '[timeouts]\nheartbeat = "200ms"\neviction = "3s"\n'


def providers_config(**tables: Json) -> str:
    """Returns a `[providers.NAME]` table for each keyword. A JSON string, number or list is also valid TOML."""
    lines = []
    for name, table in tables.items():
        lines += [f"[providers.{json.dumps(name)}]", *(f"{key} = {json.dumps(value)}" for key, value in table.items())]
    return "\n".join(lines)
