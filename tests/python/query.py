"""Prints the rows of a DuckDB query as JSON. The Rust tests run this."""

import json
import sys

import duckdb

print(json.dumps(duckdb.sql(sys.argv[1]).fetchall()))
