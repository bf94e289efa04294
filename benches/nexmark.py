#!/usr/bin/env python3
"""Time the freshet binary on a directory of NEXMark JSON files; print a JSON line for each result.

DIR/bid.jsonl is loaded once into a sealed topic. Each run then starts the binary, creates a
streaming query with 1 s checkpoints that reads the whole topic, and waits for it.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

COLUMNS = (
    "auction BIGINT, bidder BIGINT, price BIGINT, channel TEXT, url TEXT, "
    "date_time TIMESTAMP, extra TEXT"
)
WATERMARK = "date_time - INTERVAL '4' SECOND"
STATISTICS = "count(*), sum(price), avg(CAST(price AS DOUBLE)), max(price)"
WORKLOADS = {
    "q1": "SELECT auction, bidder, 0.908 * price AS price, date_time, extra FROM {bid}",
    "q2": "SELECT auction, price FROM {bid} WHERE auction % 123 = 0",
    "tumble": f"""SELECT window_start, auction, {STATISTICS}
        FROM TUMBLE({{timed_bid}}, date_time, INTERVAL '10' SECOND)
        GROUP BY window_start, window_end, auction""",
    "hop": f"""SELECT window_start, bidder, {STATISTICS}
        FROM HOP({{timed_bid}}, date_time, INTERVAL '2' SECOND, INTERVAL '60' SECOND)
        GROUP BY window_start, window_end, bidder""",
}
CLOCK = "SELECT CAST(now() AS BIGINT) AS nanos"


@dataclass
class Run:
    """One process, with the time of the statements that were measured in it."""

    seconds: float
    process_seconds: float
    peak_rss_mib: int
    rows: list[dict[str, int]]


def run(command: list[str], before: list[str], measured: list[str], after: list[str]) -> Run:
    statements = [*before, CLOCK, *measured, CLOCK, *after]
    arguments = [word for statement in statements for word in ("-c", statement)]
    started = time.perf_counter()
    process = subprocess.Popen([*command, *arguments], stdout=subprocess.PIPE, text=True)
    assert process.stdout is not None
    lines = process.stdout.readlines()
    _, status, usage = os.wait4(process.pid, 0)
    elapsed = time.perf_counter() - started
    if status != 0:
        raise SystemExit("freshet failed")
    first, last, *rows = (json.loads(line) for line in lines)
    return Run((last["nanos"] - first["nanos"]) / 1e9, elapsed, usage.ru_maxrss // 1024, rows)


def report(name: str, source: str, runs: list[Run]) -> None:
    seconds = statistics.median(each.seconds for each in runs)
    counts = runs[0].rows[0]
    result = {
        "workload": name,
        "source": source,
        **counts,
        "seconds": round(seconds, 4),
        "rows_per_s": round(counts["input_rows"] / seconds),
        "runs": [round(each.seconds, 3) for each in runs],
        "process_seconds": round(statistics.median(each.process_seconds for each in runs), 3),
        "peak_rss_mib": max(each.peak_rss_mib for each in runs),
    }
    print(json.dumps(result), flush=True)


def load(command: list[str], path: Path, typed: bool) -> Run:
    columns = f"({COLUMNS}, WATERMARK FOR date_time AS {WATERMARK})" if typed else ""
    literal = str(path).replace("'", "''")
    return run(
        command,
        [f"CREATE TOPIC bid {columns}"],
        [f"COPY bid FROM '{literal}'"],
        [
            "ALTER TOPIC bid SET (sealed = TRUE)",
            "SELECT Rows AS input_rows FROM `.sys/topics`",
        ],
    )


def stream(command: list[str], workload: str, typed: bool, durable: bool) -> Run:
    options = f"FORMAT = json_each_row, SCHEMA = ({COLUMNS})"
    select = WORKLOADS[workload].format(
        bid="bid" if typed else f"bid WITH ({options})",
        timed_bid="bid" if typed else f"bid WITH ({options}, WATERMARK = {WATERMARK})",
    )
    target = "result" if durable else "`.sys/blackhole`"
    create = (
        "CREATE STREAMING QUERY q WITH (READ_FROM = EARLIEST, CHECKPOINT_INTERVAL = 'PT1S') "
        f"AS INSERT INTO {target} {select}"
    )
    counts = (
        "SELECT InputRows AS input_rows, OutputRows AS output_rows, LateRows AS late_rows "
        "FROM `.sys/streaming_queries`"
    )
    return run(
        command,
        ["CREATE TOPIC result"],
        [create, "WAIT FOR STREAMING QUERY q"],
        [counts, "DROP STREAMING QUERY q", "DROP TOPIC result"],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path, metavar="DIR")
    parser.add_argument("--workload", action="append", choices=WORKLOADS, help="default: all")
    parser.add_argument("--binary", default="freshet")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--runs", type=int, default=3, help="timed runs after a cold one")
    parser.add_argument("--typed", action="store_true", help="read a typed topic, not raw JSON")
    parser.add_argument("--durable", action="store_true", help="write the results to a raw topic")
    args = parser.parse_args()

    source = "typed" if args.typed else "json"
    with tempfile.TemporaryDirectory(prefix="freshet-nexmark-") as data:
        command = [args.binary, "-q", "--format", "ndjson", "--data", data]
        command += ["--workers", str(args.workers)]
        report("copy", source, [load(command, args.dir / "bid.jsonl", args.typed)])
        for name in args.workload or WORKLOADS:
            runs = [stream(command, name, args.typed, args.durable) for _ in range(1 + args.runs)]
            report(name, source, runs[1:])


if __name__ == "__main__":
    main()
