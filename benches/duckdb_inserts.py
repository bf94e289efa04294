"""Prints the rows a second at which DuckDB commits Arrow batches to a file, one by one."""

import importlib
import sys
import tempfile
import time
from pathlib import Path


def main() -> None:
    duckdb, arrow = (importlib.import_module(name) for name in ("duckdb", "pyarrow"))
    columns, appends, rows = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    batches = []
    for first in range(0, appends * rows, rows):
        ids = range(first, first + rows)
        devices = [f"device-{id * 7919 % 1000}" for id in ids]
        readings = [id * 104_729 % 100_003 / 8 for id in ids]
        batches.append(arrow.table({"id": ids, "device": devices, "reading": readings}))

    with tempfile.TemporaryDirectory() as directory:
        database = duckdb.connect(Path(directory) / "db")
        database.execute(f"CREATE TABLE t ({columns})")
        started = time.perf_counter()
        for batch in batches:
            database.from_arrow(batch).insert_into("t")
        print(appends * rows / (time.perf_counter() - started))
        database.close()


if __name__ == "__main__":
    main()
