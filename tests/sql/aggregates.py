"""Draws calls of aggregate functions, for a GROUP BY or an OVER."""

from random import Random

from expressions import Expressions
from terms import EXACT, SCALAR, Kind, Term, either

NUMERIC = (Kind.INTEGER, Kind.DECIMAL, Kind.DOUBLE)
EXACT_NUMERIC = (Kind.INTEGER, Kind.DECIMAL)
SPREADS = ["STDDEV", "STDDEV_POP", "STDDEV_SAMP", "VARIANCE", "VAR_POP", "VAR_SAMP"]

# How far an approximate aggregate may be off: in its value, and for a percentile in its rank too.
VALUE_ERROR = 0.03
RANK_ERROR = 0.02


class Aggregates:
    def __init__(self, random: Random, values: Expressions, over: str = "") -> None:
        """`over` is the OVER clause that follows each call, if there is one."""
        self._random = random
        self._values = values
        self._over = over

    def any(self, order: str | None = None) -> Term:
        """`order` sorts a group's rows for DuckDB as Tidemill takes them, if that is defined."""
        choices = [self.exact] * 4 + [self._inexact] * 2 + [self._percentile]
        if order and self._random.random() < 0.25:
            return self._first_or_last(order)
        return self._random.choice(choices)()

    def exact(self) -> Term:
        match self._random.choice(["rows", "count", "sum", "sum", "extreme", "extreme"]):
            case "rows":
                return Term(f"COUNT(*){self._suffix()}", Kind.INTEGER)
            case "count":
                return self._call("COUNT", self._argument(EXACT), Kind.INTEGER)
            case "sum":
                value = self._argument(EXACT_NUMERIC)
                total = self._call("SUM", value, value.kind)
                if value.kind == Kind.DECIMAL:
                    return total
                # DuckDB's sum has 128 bits, which its functions of time do not take.
                return Term(either(total.sql, f"CAST({total.sql} AS BIGINT)"), value.kind)
            case _:
                value = self._argument(EXACT)
                return self._call(self._random.choice(["MIN", "MAX"]), value, value.kind)

    def estimate(self) -> Term:
        suffix = self._suffix()
        if self._random.random() < 0.5:
            value = self._argument(EXACT).sql
            call = f"APPROX_COUNT_DISTINCT({value})"
            low = high = f"count(DISTINCT {value}){suffix}"
        else:
            value = self._argument(NUMERIC).sql
            share = self._random.choice([0.1, 0.5, 0.9])
            call = f"APPROX_PERCENTILE({value}, {share})"
            # Either neighbour will do for a percentile that lies between two values.
            ranked = f"list_sort(list(CAST({value} AS DOUBLE)){suffix})"
            last = f"(count({value}){suffix} - 1)"
            low = f"{ranked}[1 + CAST(floor({last} * {share - RANK_ERROR:.2f}) AS BIGINT)]"
            high = f"{ranked}[1 + CAST(ceil({last} * {share + RANK_ERROR:.2f}) AS BIGINT)]"
        bounds = f"[{low} - abs({low}) * {VALUE_ERROR}, {high} + abs({high}) * {VALUE_ERROR}]"
        return Term(either(call + suffix, bounds), Kind.ESTIMATE)

    def _inexact(self) -> Term:
        if self._random.random() < 0.4:
            return self._call(self._random.choice(SPREADS), self._argument(NUMERIC), Kind.DOUBLE)
        if self._random.random() < 0.6:
            return self._call("AVG", self._argument(NUMERIC), Kind.DOUBLE)
        name = self._random.choice(["SUM", "MIN", "MAX"])
        return self._call(name, self._argument((Kind.DOUBLE,)), Kind.DOUBLE)

    def _percentile(self) -> Term:
        value = self._argument(NUMERIC).sql
        share = self._random.choice([0.0, 0.25, 0.5, 0.9, 1.0])
        in_duckdb = f"quantile_cont(CAST({value} AS DOUBLE), {share})"
        call = either(f"PERCENTILE({value}, {share})", in_duckdb)
        return Term(call + self._suffix(), Kind.DOUBLE)

    def _first_or_last(self, order: str) -> Term:
        value = self._argument(SCALAR)
        end = self._random.choice(["FIRST", "LAST"])
        call = f"{end}_VALUE({value.sql})"
        if self._over:
            in_duckdb = f"{end}_VALUE({value.sql} IGNORE NULLS)"
            return Term(either(call, in_duckdb) + self._over, value.kind)
        test = f"{value.sql} IS NOT NULL"
        if self._random.random() < 0.25:
            condition = self._values.condition()
            call += f" FILTER (WHERE {condition})"
            test += f" AND {condition}"
        in_duckdb = f"{end}({value.sql} ORDER BY {order}) FILTER (WHERE {test})"
        return Term(either(call, in_duckdb), value.kind)

    def _argument(self, kinds: tuple[Kind, ...]) -> Term:
        return self._values.any(kinds, depth=self._random.choice([0, 0, 1]))

    def _call(self, name: str, value: Term, result: Kind) -> Term:
        is_distinct = value.kind in EXACT and self._random.random() < 0.3
        distinct = "DISTINCT " if is_distinct else ""
        return Term(f"{name}({distinct}{value.sql}){self._suffix()}", result)

    def _suffix(self) -> str:
        if self._random.random() < 0.25:
            return f" FILTER (WHERE {self._values.condition()}){self._over}"
        return self._over
