"""Prints the processor seconds in which one DuckDB thread reads files, and their checksum."""

import importlib
import sys
import time

COLUMNS = (
    "columns = {id: 'BIGINT', ts: 'TIMESTAMP', host: 'TEXT', path: 'TEXT', "
    "status: 'INT', latency: 'DOUBLE'}"
)
CHECKSUM = (
    "sum(id) + sum(epoch_us(ts) & 65535) + sum(strlen(host)) + sum(strlen(path)) "
    "+ sum(status) + sum(latency)"
)
DELIMITED = f"SELECT {CHECKSUM} FROM read_csv($1, auto_detect = false, {COLUMNS}"
QUERIES = {
    "raw": "SELECT sum(strlen(data)) FROM read_csv($1, auto_detect = false, header = false, "
    "delim = '|', quote = '', escape = '', columns = {data: 'TEXT'})",
    "json_each_row": f"SELECT {CHECKSUM} FROM read_ndjson($1, {COLUMNS})",
    "json_list": f"SELECT {CHECKSUM} FROM read_json($1, format = 'array', {COLUMNS})",
    "json_as_string": "SELECT sum(strlen(json)) FROM read_ndjson_objects($1)",
    "csv": f"{DELIMITED}, header = false)",
    "csv_with_names": f"{DELIMITED}, header = true)",
    "tsv_with_names": f"{DELIMITED}, header = true, delim = '\t')",
    "parquet": f"SELECT {CHECKSUM} FROM read_parquet($1)",
}


def main() -> None:
    query, rounds, path = QUERIES[sys.argv[1]], int(sys.argv[2]), sys.argv[3]
    database = importlib.import_module("duckdb").connect(config={"threads": 1})
    database.execute("SET enable_progress_bar = false")
    seconds, checksum = [], 0
    for _ in range(rounds):
        started = time.process_time()
        checksum = int(database.execute(query, [path]).fetchone()[0])
        seconds.append(time.process_time() - started)
    print(min(seconds), checksum)


if __name__ == "__main__":
    main()
