"""SQL text that holds two dialects at once, and the types of its expressions.

Most of a query is spelt alike in Flink SQL and in DuckDB. Where they differ, `either` marks both
spellings within one string, so queries are composed with plain f-strings and split at the end.
"""

import re
from dataclasses import dataclass, replace
from enum import Enum

_CHOICE = re.compile("\x01([^\x02]*)\x02([^\x03]*)\x03")


def either(in_flink: str, in_duckdb: str) -> str:
    return f"\x01{flink(in_flink)}\x02{duck(in_duckdb)}\x03"


def flink(sql: str) -> str:
    return _CHOICE.sub(r"\1", sql)


def duck(sql: str) -> str:
    return _CHOICE.sub(r"\2", sql)


class Kind(Enum):
    """A type, as far as the generator and the comparison must tell types apart."""

    INTEGER = "BIGINT"
    # An inferred number or a DECIMAL, with at most three places.
    DECIMAL = "DECIMAL(20, 3)"
    STRING = "STRING"
    BOOLEAN = "BOOLEAN"
    TIMESTAMP = "TIMESTAMP(3)"
    DATE = "DATE"
    DOUBLE = "DOUBLE"
    # An approximate aggregate. DuckDB gives the lowest and the highest value that may pass.
    ESTIMATE = "estimate"
    JSON_TEXT = "JSON in a string"
    WORDS = "array of strings"
    ITEMS = "array of rows"


# Only these may be compared, grouped or sorted. The last bits of a DOUBLE depend on the order of
# additions, so two correct engines could disagree on which rows pass a test of one.
EXACT = (Kind.INTEGER, Kind.DECIMAL, Kind.STRING, Kind.BOOLEAN, Kind.TIMESTAMP, Kind.DATE)
SCALAR = (*EXACT, Kind.DOUBLE)


@dataclass(frozen=True)
class Term:
    """An expression, or a column by its name."""

    sql: str
    kind: Kind
    # Whether it has few distinct values, which other tables have too.
    is_key: bool = False

    def of(self, alias: str) -> "Term":
        return replace(self, sql=f"{alias}.{self.sql}")


def listed(terms: list[Term]) -> str:
    return ", ".join(term.sql for term in terms)


def exact(terms: list[Term]) -> list[Term]:
    return [term for term in terms if term.kind in EXACT]
