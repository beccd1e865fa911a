"""Asks DuckDB for the right answer."""

import json
from pathlib import Path
from typing import Any

import duckdb

from tables import Table

# The wheel has the JSON and ICU extensions built in. DuckDB must never download another.
CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "threads": 1,
}


class Oracle:
    """Holds a case's tables. Times are plain timestamps in UTC; two macros convert to the zone."""

    def __init__(self, tables: list[Table], zone: str, folder: Path) -> None:
        statements = [
            f"CREATE MACRO to_wall(t) AS timezone('{zone}', timezone('UTC', t))",
            f"CREATE MACRO from_wall(t) AS timezone('UTC', timezone('{zone}', t))",
        ]
        folder.mkdir(parents=True)
        for table in tables:
            path = folder / f"{table.name}.json"
            path.write_text(json.dumps(table.rows, default=str))
            quoted = str(path).replace("'", "''")
            rows = f"read_json('{quoted}', columns = {table.types})"
            statements.append(f"CREATE TABLE {table.name} AS FROM {rows}")
        script = ";\n".join(statements) + ";\n"
        (folder / "tables.sql").write_text(script)
        self._database = duckdb.connect(config=CONFIG)
        self._database.execute(script)

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return self._database.execute(query).fetchall()

    def count(self, query: str, limit: int) -> int | None:
        """The number of rows that a query gives, up to `limit`, or None if DuckDB cannot tell."""
        try:
            return len(self.rows(f"FROM ({query}) LIMIT {limit}"))
        except (duckdb.NotImplementedException, duckdb.OutOfRangeException):
            return None
