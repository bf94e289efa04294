#!/usr/bin/env python3
"""Time the freshet binary on NEXMark; print a JSON line for each result.

The queries are sql/nexmark/q*.sql, or with --workloads the entries of a TOML file, each with its
SELECT in `stream` and what it reads in `tables`. The events are generated, or read from
DIR/person.jsonl, DIR/auction.jsonl and DIR/bid.jsonl.

The input is loaded once into sealed topics. Each run then starts the binary, creates a streaming
query with 1 s checkpoints that reads them whole, and waits for it.
"""

import argparse
import json
import re
import statistics
import tempfile
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path

from shell import Row, Shell, literal

QUERIES = Path(__file__).resolve().parent.parent / "sql" / "nexmark"
SCHEMA = (QUERIES / "schema.sql").read_text()
TOPIC = re.compile(r"CREATE TOPIC (\w+) \((.*?),\s*WATERMARK FOR \w+ AS (.*?)\s*\);", re.DOTALL)
TOPICS = {topic[1]: topic for topic in TOPIC.finditer(SCHEMA)}
OPTIONS = "CHECKPOINT_INTERVAL = 'PT1S'"
SAMPLE_SECONDS = 0.05


@dataclass
class Workload:
    """A SELECT, and the topics that it reads."""

    select: str
    tables: list[str]


@dataclass
class Run:
    """One process, with the time of the statements that were measured in it."""

    seconds: float
    peak_rss_mib: int
    counts: Row


def own_workloads() -> dict[str, Workload]:
    workloads = {}
    for path in sorted(QUERIES.glob("q*.sql"), key=lambda path: int(path.stem[1:])):
        select = path.read_text().split("\n", 1)[1].strip().removesuffix(";")
        tables = [name for name in TOPICS if re.search(rf"(FROM |JOIN |\(){name}\b", select)]
        workloads[path.stem] = Workload(select, tables)
    return workloads


def read_workloads(path: Path) -> dict[str, Workload]:
    entries = tomllib.loads(path.read_text())
    return {name: Workload(entry["stream"], entry["tables"]) for name, entry in entries.items()}


def load(shell: Shell, tables: list[str], args: argparse.Namespace) -> Run:
    """Makes each of `tables` a typed topic, or a view of a raw one."""
    topics = {table: table if args.source != "json" else f"{table}_json" for table in tables}
    if args.source == "json":
        for table, topic in topics.items():
            _, columns, watermark = TOPICS[table].groups()
            options = f"FORMAT = json_each_row, SCHEMA = ({columns}), WATERMARK = {watermark}"
            shell.run(f"CREATE TOPIC {topic}")
            shell.run(f"CREATE VIEW {table} AS SELECT * FROM {topic} WITH ({options})")
    schema = TOPIC.sub("", SCHEMA) if args.source == "json" else SCHEMA
    shell.run(schema.strip().removesuffix(";"))
    started = time.perf_counter()
    for table, topic in topics.items():
        if args.source == "generator":
            shell.run(f"INSERT INTO {topic} SELECT * FROM nexmark_{table}({args.events})")
        else:
            shell.run(f"COPY {topic} FROM {literal(args.dir / f'{table}.jsonl')}")
    seconds = time.perf_counter() - started
    for topic in topics.values():
        shell.run(f"ALTER TOPIC {topic} SET (sealed = TRUE)")
    [counts] = shell.run("SELECT sum(Rows) AS input_rows FROM `.sys/topics`")
    return Run(seconds, shell.finish(), counts)


def watch_state(shell: Shell) -> int:
    """The largest StateBytes seen until the query has read its input, or stops working."""
    peak = 0
    while True:
        [query] = shell.run("SELECT Status, LagRows, StateBytes FROM `.sys/streaming_queries`")
        peak = max(peak, query["StateBytes"] or 0)
        if query["Status"] == "SUSPENDED" or (query["Status"], query["LagRows"]) == ("RUNNING", 0):
            return peak
        time.sleep(SAMPLE_SECONDS)


def stream(shell: Shell, select: str, durable: bool, samples: bool, out: Path | None) -> Run:
    if durable:
        kind, definition = "MATERIALIZED VIEW", f"WITH ({OPTIONS}) AS"
    else:
        kind = "STREAMING QUERY"
        definition = f"WITH (READ_FROM = EARLIEST, {OPTIONS}) AS INSERT INTO `.sys/blackhole`"
    started = time.perf_counter()
    shell.run(f"CREATE {kind} q {definition} {select}")
    state = {"peak_state_bytes": watch_state(shell)} if samples else {}
    shell.run("WAIT FOR STREAMING QUERY q")
    seconds = time.perf_counter() - started
    [counts] = shell.run(
        "SELECT InputRows AS input_rows, OutputRows AS output_rows, LateRows AS late_rows "
        "FROM `.sys/streaming_queries`"
    )
    if out:
        shell.run(f"COPY (SELECT * FROM q) TO {literal(out)} WITH (OVERWRITE = TRUE)")
    shell.run(f"DROP {kind} q")
    return Run(seconds, shell.finish(), counts | state)


def report(name: str, source: str, runs: list[Run], more: Row) -> None:
    seconds = statistics.median(each.seconds for each in runs)
    counts = runs[0].counts
    result = {
        "workload": name,
        "source": source,
        **more,
        **counts,
        "seconds": round(seconds, 4),
        "rows_per_s": round(counts["input_rows"] / seconds),
        "runs": [round(each.seconds, 3) for each in runs],
        "peak_rss_mib": max(each.peak_rss_mib for each in runs),
    }
    print(json.dumps(result), flush=True)


def arguments() -> tuple[argparse.Namespace, dict[str, Workload]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", type=Path, nargs="?", metavar="DIR", help="default: generate")
    parser.add_argument("--workloads", type=Path, metavar="PATH", help="a TOML file of queries")
    parser.add_argument("--workload", action="append", metavar="NAME", help="default: all")
    parser.add_argument("--events", type=int, help="how many to generate; default: 5,000,000")
    parser.add_argument("--binary", default="freshet")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--runs", type=int, default=3, help="timed runs after a cold one")
    parser.add_argument("--typed", action="store_true", help="load DIR into typed topics")
    parser.add_argument("--durable", action="store_true", help="keep a materialized view")
    parser.add_argument("--out", type=Path, help="write each view to OUT/<workload>.jsonl")
    args = parser.parse_args()
    if args.dir and args.events is not None:
        parser.error("give DIR or --events, not both")
    if args.out and not args.durable:
        parser.error("--out needs --durable")
    if args.runs < 0:
        parser.error("--runs must not be negative")
    args.events = 5_000_000 if args.events is None else args.events
    args.source = "generator" if not args.dir else "typed" if args.typed else "json"

    workloads = read_workloads(args.workloads) if args.workloads else own_workloads()
    if unknown := set(args.workload or []) - set(workloads):
        parser.error(f"no workload {', '.join(sorted(unknown))}; there are {', '.join(workloads)}")
    return args, {name: workloads[name] for name in args.workload or workloads}


def main() -> None:
    args, workloads = arguments()
    tables = sorted({table for workload in workloads.values() for table in workload.tables})
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="freshet-nexmark-") as data:
        command = [args.binary, "--data", data, "--workers", str(args.workers)]
        report("load", args.source, [load(Shell(command), tables, args)], {})
        for name, workload in workloads.items():
            # Only the cold run is sampled and exported, so that the timed ones are left alone.
            out = args.out / f"{name}.jsonl" if args.out else None
            cold = stream(Shell(command), workload.select, args.durable, True, out)
            runs = [
                stream(Shell(command), workload.select, args.durable, False, None)
                for _ in range(args.runs)
            ]
            report(name, args.source, runs or [cold], cold.counts)


if __name__ == "__main__":
    main()
