"""Prints, as one JSON list, what pandas, DuckDB, Polars and pyarrow read in each KIND=PATH argument."""

import glob
import json
import sys

import duckdb
import pandas as pd
import polars as pl
import pyarrow.parquet as pq


def folder(path):
    """The rows of a folder of Parquet results, as each library reads it."""
    frame = duckdb.sql(f"select * from read_parquet('{path}/**/*.out')")
    has_errors = glob.glob(f"{path}/**/*.errors.jsonl", recursive=True)
    for_pandas = sorted(glob.glob(f"{path}/**/*.out", recursive=True)) if has_errors else path
    return {
        "pandas": json.loads(pd.read_parquet(for_pandas).to_json(orient="records")),
        "duckdb": [dict(zip(frame.columns, row, strict=True)) for row in frame.fetchall()],
        "polars": pl.read_parquet(f"{path}/**/*.out", hive_partitioning=True).to_dicts(),
    }


def changed(paths):
    """For each library, the columns of a results file that are not those rows of its input, type and value."""
    results, source, *rows = paths.split(",")
    rows = [int(row) for row in rows]

    def with_arrow(path, picked):
        table = pq.read_table(path)
        return {field.name: (field.type, [table[field.name][row].as_py() for row in picked]) for field in table.schema}

    def with_polars(path, picked):
        return {column.name: (column.dtype, column.gather(picked).to_list()) for column in pl.read_parquet(path)}

    def with_duckdb(path, picked):
        table = duckdb.read_parquet(path)
        texts = table.select("columns(*)::varchar").fetchall()
        columns = enumerate(table.columns)
        return {name: (str(table.types[at]), [texts[row][at] for row in picked]) for at, name in columns}

    differences = {}
    for read in [with_arrow, with_polars, with_duckdb]:
        try:
            before = read(source, rows)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            # Polars cannot read DuckDB's intervals.
            continue
        after = read(results, list(range(len(rows))))
        differences[read.__name__] = [name for name in after if after[name] != before.get(name)]
    return differences


READERS = {reader.__name__: reader for reader in [folder, changed]}
json.dump([READERS[kind](path) for kind, path in (word.split("=", 1) for word in sys.argv[1:])], sys.stdout)
