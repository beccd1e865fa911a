"""Lists the operators and functions, each with its meaning in DuckDB.

An entry is one spelling for both dialects, or Flink's and then DuckDB's. `expressions.py` fills
each placeholder. A placeholder that occurs twice gets the same text, and `{s}` and `{s2}` differ.

    {i} integer    {n} decimal    {d} double    {s} string    {b} boolean    {t} timestamp
    {x} the result's type         {y} any exact type          {day} date
    {json}, {words}, {items}      a column of that kind
    {small} 1 to 4                {word} a string literal     {span} an interval
    {compare} a comparison operator

No entry can fail for any row, so a dead letter is always a fault.
"""

from terms import Kind

Entry = str | tuple[str, str]

ANY_TYPE: list[Entry] = [
    "CASE WHEN {b} THEN {x} ELSE {x2} END",
    "CASE WHEN {b} THEN {x} WHEN {b2} THEN {x2} END",
    "CASE {y} WHEN {y2} THEN {x} ELSE {x2} END",
    "COALESCE({x}, {x2})",
    "IFNULL({x}, {x2})",
    "IF({b}, {x}, {x2})",
]

EXACT_TYPE: list[Entry] = [
    "NULLIF({x}, {x2})",
    ("GREATEST({x}, {x2})", "if({x} IS NULL OR {x2} IS NULL, NULL, greatest({x}, {x2}))"),
    ("LEAST({x}, {x2})", "if({x} IS NULL OR {x2} IS NULL, NULL, least({x}, {x2}))"),
]

INTEGER: list[Entry] = [
    "({i} + {i2})",
    "({i} - {i2} * {small})",
    "({i} % 100 * {i2})",
    "(- {i})",
    ("({i} / NULLIF({i2}, 0))", "({i} // nullif({i2}, 0))"),
    "MOD({i}, {small})",
    "ABS({i})",
    ("CAST({n} AS BIGINT)", "CAST(trunc({n}) AS BIGINT)"),
    "CAST({b} AS INT)",
    (
        "TRY_CAST({s} AS BIGINT)",
        "if(regexp_full_match(trim({s}), '-?[0-9]+'), TRY_CAST({s} AS BIGINT), NULL)",
    ),
    ("CHAR_LENGTH({s})", "length({s})"),
    "POSITION({word} IN {s})",
    "INSTR({s}, {word})",
    ("CARDINALITY({words})", "len({words})"),
    ("EXTRACT(YEAR FROM {t})", "year(to_wall({t}))"),
    ("EXTRACT(DAY FROM {t})", "day(to_wall({t}))"),
    ("QUARTER({t})", "quarter(to_wall({t}))"),
    "MONTH({day})",
    ("WEEK({t})", "week(to_wall({t}))"),
    ("DAYOFYEAR({t})", "dayofyear(to_wall({t}))"),
    ("DAYOFWEEK({t})", "(dayofweek(to_wall({t})) + 1)"),
    ("HOUR({t})", "hour(to_wall({t}))"),
    "MINUTE({t})",
    "SECOND({t})",
    ("TIMESTAMPDIFF(MINUTE, {t}, {t2})", "((epoch_ms({t2}) - epoch_ms({t})) // 60000)"),
    (
        "CAST(JSON_VALUE({json}, '$.b.c') AS BIGINT)",
        "CAST(json_extract_string({json}, '$.b.c') AS BIGINT)",
    ),
]

DECIMAL: list[Entry] = [
    "({n} + {n2})",
    "({n} - {i})",
    "({n} * {small})",
    ("ROUND({n} * {n2}, 3)", "round(CAST({n} AS DECIMAL(38, 3)) * {n2}, 3)"),
    ("MOD({n}, 2.5)", "(CAST({n} AS DECIMAL(30, 3)) % 2.5)"),
    "(- {n})",
    "ABS({n})",
    # DuckDB would give these 38 whole digits, and then round whatever shares a column with them.
    ("FLOOR({n})", "CAST(floor({n}) AS DECIMAL(20, 0))"),
    ("CEIL({n})", "CAST(ceil({n}) AS DECIMAL(20, 0))"),
    "ROUND({n}, 1)",
    ("TRUNCATE({n}, 1)", "trunc({n}, 1)"),
    "CAST({n} AS DECIMAL(30, 1))",
    "CAST({i} AS DECIMAL(30, 2))",
    "{items}[{small}].qty",
]

DOUBLE: list[Entry] = [
    "({d} + {n})",
    "({d} * 0.5)",
    "(CAST({n} AS DOUBLE) / NULLIF({n2}, 0))",
    "ABS({d})",
    "SQRT(ABS({n}))",
    "LN(ABS({n}) + 1)",
    "LOG10(ABS({i}) + 1)",
    "EXP(MOD({i}, 5))",
    "POWER(MOD({i}, 50), 2)",
    "SIN(MOD({i}, 50))",
    "ATAN({n})",
]

STRING: list[Entry] = [
    "({s} || {s2})",
    ("CONCAT({s}, '/', {s2})", "({s} || '/' || {s2})"),
    "CONCAT_WS('-', {s}, {s2})",
    "UPPER({s})",
    "LOWER({s})",
    "TRIM({s})",
    "TRIM(LEADING 'a' FROM {s})",
    "LTRIM({s})",
    "RTRIM({s})",
    "SUBSTRING({s} FROM {small} FOR {small2})",
    "SUBSTR({s}, {small})",
    "LEFT({s}, {small})",
    "RIGHT({s}, {small})",
    "LPAD({s}, {small} + 2, '*é')",
    "RPAD({s}, {small} + 2, '.')",
    "REPLACE({s}, 'an', {word})",
    "REVERSE({s})",
    "REPEAT({s}, 2)",
    "MD5({s})",
    "SHA256({s})",
    ("TO_BASE64({s})", "to_base64(encode({s}))"),
    ("SPLIT_INDEX({s}, ' ', 1)", "string_split({s}, ' ')[2]"),
    ("REGEXP_REPLACE({s}, '[aeo]+', '_')", "regexp_replace({s}, '[aeo]+', '_', 'g')"),
    ("REGEXP_EXTRACT({s}, '([a-z])n', 1)", "nullif(regexp_extract({s}, '([a-z])n', 1), '')"),
    "CAST({i} AS STRING)",
    "CAST({day} AS STRING)",
    ("DATE_FORMAT({t}, 'yyyy-MM-dd HH:mm:ss')", "strftime(to_wall({t}), '%Y-%m-%d %H:%M:%S')"),
    ("JSON_VALUE({json}, '$.a')", "json_extract_string({json}, '$.a')"),
    ("JSON_VALUE({json}, '$.list[1]')", "json_extract_string({json}, '$.list[1]')"),
    "{words}[{small}]",
    "{items}[1].sku",
]

BOOLEAN: list[Entry] = [
    "({y} {compare} {y2})",
    "({n} {compare} {i})",
    "({b} AND {b2})",
    "({b} OR {b2} AND NOT {b3})",
    "(NOT {b})",
    "({y} IS NULL)",
    "({y} IS NOT NULL)",
    "({b} IS TRUE)",
    "({b} IS NOT FALSE)",
    "({y} IS DISTINCT FROM {y2})",
    "({y} IS NOT DISTINCT FROM {y2})",
    "({y} BETWEEN {y2} AND {y3})",
    "({n} NOT BETWEEN 0 AND {small})",
    "({y} IN ({y2}, {y3}))",
    "({s} NOT IN ({word}, {word2}))",
    "({i} IN (1, 2, NULL))",
    "({s} LIKE '%n_')",
    "({s} NOT LIKE 'a%')",
    "({s} LIKE '%!%!_%' ESCAPE '!')",
    ("REGEXP({s}, '^[a-z]+$')", "regexp_matches({s}, '^[a-z]+$')"),
    ("ARRAY_CONTAINS({words}, 'ann')", "list_contains({words}, 'ann')"),
]

TIMESTAMP: list[Entry] = [
    "({t} + {span})",
    "({t} - {span})",
    ("TIMESTAMPADD(MINUTE, {small}, {t})", "({t} + to_minutes({small}))"),
    ("FLOOR({t} TO MINUTE)", "date_trunc('minute', {t})"),
    ("FLOOR({t} TO DAY)", "from_wall(date_trunc('day', to_wall({t})))"),
    ("CEIL({t} TO HOUR)", "date_trunc('hour', {t} + to_milliseconds(3599999))"),
    ("CAST({day} AS TIMESTAMP(3))", "from_wall(CAST({day} AS TIMESTAMP))"),
    ("TO_TIMESTAMP_LTZ(1709251200000 + {i}, 3)", "epoch_ms(1709251200000 + {i})"),
]

DATE: list[Entry] = [
    ("CAST({t} AS DATE)", "CAST(to_wall({t}) AS DATE)"),
    "LAST_DAY({day})",
]

BY_RESULT = {
    Kind.INTEGER: INTEGER + EXACT_TYPE + ANY_TYPE,
    Kind.DECIMAL: DECIMAL + EXACT_TYPE + ANY_TYPE,
    Kind.DOUBLE: DOUBLE + ANY_TYPE,
    Kind.STRING: STRING + EXACT_TYPE + ANY_TYPE,
    Kind.BOOLEAN: BOOLEAN + ANY_TYPE,
    Kind.TIMESTAMP: TIMESTAMP + EXACT_TYPE + ANY_TYPE,
    Kind.DATE: DATE + EXACT_TYPE + ANY_TYPE,
}
