"""Every built-in type of PostgreSQL, with its extreme values as SQL texts."""

LONG = "".join(f"{n:x}" for n in range(60_000))
_MOMENTS = ["infinity", "-infinity", "4713-01-01 00:00 BC", "294276-12-31 23:59:59.999999"]
_FLOATS = ["NaN", "Infinity", "-Infinity", "-0", "0.1"]
_RANGES = {
    "int4": "[-2147483648,2147483647)",
    "int8": "[-9223372036854775808,)",
    "num": "[1.50,Infinity)",
    "date": '["4713-01-01 BC",infinity]',
    "ts": '(,"294276-12-31 23:59:59.999999"]',
    "tstz": '["2024-02-29 13:14:15.1+05",infinity)',
}

VALUES = {
    "boolean": ["true", "false"],
    "smallint": ["-32768", "32767"],
    "integer": ["-2147483648", "2147483647"],
    "bigint": ["-9223372036854775808", "9223372036854775807", "9007199254740993"],
    "oid": ["0", "4294967295"],
    "real": [*_FLOATS, "3.4028235e38", "1e-45"],
    "double precision": [*_FLOATS, "1.7976931348623157e308", "5e-324"],
    "numeric(5,2)": ["-999.99", "9.90", "0", "NaN"],
    "numeric(38,10)": ["1234567890123456789012345678.0123456789", "-0.0000000001", "2.5", "NaN"],
    "numeric(1000,500)": [f"{'9' * 500}.{'9' * 500}", "1"],
    "numeric": ["1.50", "1e400", "1e-400", "9007199254740993", "NaN", "Infinity", "-Infinity"],
    "money": ["-92233720368547758.08", "92233720368547758.07", "1.5"],
    "text": ["", " ", "a", "A", "a ", "naïve 🦊 \\ \\N \t\r\n'\"", "__debezium_unavailable_value"],
    "character varying(5)": ["", "a", "a ", "🦊🦊🦊🦊🦊"],
    "character(5)": ["", "a", " a", "a\t", "abcde"],
    "character(1)": ["a", ""],
    "bpchar": ["a ", ""],
    '"char"': ["a", "", "\\377"],
    "name": ["", "n" * 63],
    "bytea": ["\\x", "\\x00", "\\x0000", "\\x00ff5c27"],
    "bit(1)": ["0", "1"],
    "bit(9)": ["000000000", "100000001"],
    "bit varying(1)": ["", "0", "1"],
    "bit varying(16)": ["", "0", "00", "10", "010", "1" * 16],
    "bit varying": ["", "0", "010", "01" * 200],
    "uuid": ["00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-ffffffffffff"],
    "json": ['{"b": 1,  "a": 1.10, "b": "\\u0000"}', "null", '""', "[1e999]", '"\\ud800"'],
    "jsonb": ['{"big": 12345678901234567890.1234567890}', "null", '"null"', "1", '"1"', "[[]]"],
    "jsonpath": ["$.a[*] ? (@ > 1.10)"],
    "xml": ["", "<a b='c'>é</a>"],
    "date": [
        *("infinity", "-infinity", "4713-01-01 BC", "5874897-12-31"),
        *("0001-12-31 BC", "0001-01-01", "9999-12-31"),
    ],
    "time": ["00:00", "24:00", "23:59:59.999999"],
    "time(0)": ["24:00", "00:00:01"],
    "time with time zone": ["12:00+01", "11:00+00", "24:00-15:59", "00:00:00.000001+15:59:59"],
    "timestamp": [*_MOMENTS, "12345-06-07", "0001-01-01", "9999-12-31 23:59:59.999999"],
    "timestamp(3)": ["infinity", "294276-12-31 23:59:59.999", "1969-12-31 23:59:59.999"],
    "timestamp with time zone": [*_MOMENTS, "0001-01-01 00:00+00", "2024-02-29 13:14:15.1+05"],
    "interval": [
        *("0", "1 year 2 months -3 days 04:05:06.789012", "-00:00:00.000001"),
        *("178956970 years 7 months 2147483647 days 2562047788:00:54.775806", "-178000000 years"),
        *("-2147483648 days -2562047788:00:54.775807", "infinity", "-infinity"),
    ],
    "inet": ["0.0.0.0/0", "10.0.0.1", "10.0.0.1/8", "::ffff:1.2.3.4"],
    "cidr": ["10.0.0.0/8", "::/0"],
    "macaddr": ["ff:ff:ff:ff:ff:ff"],
    "macaddr8": ["00:00:00:00:00:00:00:00"],
    "point": ["(1.5,-0)", "(NaN,Infinity)"],
    "line": ["{1,-1,1e-300}"],
    "lseg": ["[(0,0),(Infinity,1)]"],
    "box": ["(1,1),(0,0)"],
    "path": ["[(0,0),(1,1)]", "((0,0),(1,1))"],
    "polygon": ["((0,0),(1,1),(1,0))"],
    "circle": ["<(0,0),Infinity>"],
    "tsvector": ["", "'a b':1A,16383 'it''s'"],
    "tsquery": ["", "a <-> !b:*"],
    "pg_lsn": ["0/0", "FFFFFFFF/FFFFFFFF"],
    "pg_snapshot": ["10:20:10,14"],
    "txid_snapshot": ["10:20:"],
    "xid": ["4294967295"],
    "xid8": ["18446744073709551615"],
    "cid": ["4294967295"],
    "tid": ["(4294967295,65535)"],
    "aclitem": ["=r/pg_monitor"],
    "refcursor": ["", "a b"],
    "int2vector": ["", "-32768 1"],
    "oidvector": ["", "1 4294967295"],
    "regclass": ["pg_class"],
    "regcollation": ['"C"'],
    "regconfig": ["simple"],
    "regdictionary": ["simple"],
    "regnamespace": ["pg_catalog"],
    "regoper": ["||/"],
    "regoperator": ["+(integer,integer)"],
    "regproc": ["now"],
    "regprocedure": ["abs(integer)"],
    "regrole": ["pg_monitor"],
    "regtype": ["integer"],
    **{f"{name}range": ["empty", "(,)", text] for name, text in _RANGES.items()},
    **{f"{name}multirange": ["{}", f"{{{text}}}"] for name, text in _RANGES.items()},
    "types.price": ["9.90", "NaN"],
    "types.code": ["a", "abc"],
    "types.mood": ["sad", "so, so"],
    "types.pair": ['(1,"a b")', "(,)"],
}
OWN_TYPES = """
    CREATE SCHEMA types;
    CREATE DOMAIN types.price AS numeric(5,2);
    CREATE DOMAIN types.code AS character(3);
    CREATE TYPE types.mood AS ENUM ('sad', 'so, so');
    CREATE TYPE types.pair AS (a integer, b text)
"""
ONLY_AS_VALUES = {
    "text": [LONG],
    "bytea": [f"\\x{LONG.encode().hex()}"],
    "numeric": [f"{'9' * 131_072}.{'9' * 16_383}"],
}
ODD_ARRAYS = {
    "integer[]": ["{}", "{1,2}", "[0:1]={1,2}", "{{1,2},{3,NULL}}"],
    "numeric(5,2)[][]": ["{{1.50,NaN},{NULL,0}}"],
    "text[]": ['{"NULL",NULL,"a,b","{"}'],
}
ARRAYS_AS_KEYS = {*ODD_ARRAYS, "numeric[]", "jsonb[]", "bytea[]", "timestamp[]", "bit varying[]"}
NO_INPUT = {
    *("gtsvector", "pg_node_tree", "pg_ndistinct", "pg_dependencies", "pg_mcv_list"),
    *("pg_brin_bloom_summary", "pg_brin_minmax_multi_summary"),
}
"""The server makes these for itself, and refuses any text for them."""
