"""The freshet binary, driven through its standard input."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

Row = dict[str, Any]
END = {"end_of_rows": 1}


def literal(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"


class Shell:
    """One process. It has opened its database by the time the constructor returns."""

    def __init__(self, command: list[str]) -> None:
        self.process = subprocess.Popen(
            [*command, "-q", "--format", "ndjson"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.run("SELECT 1")

    def run(self, sql: str) -> list[Row]:
        """Runs statements, the last without its semicolon, and returns their rows."""
        assert self.process.stdin is not None
        assert self.process.stdout is not None
        print(f"{sql}\n; SELECT 1 AS end_of_rows;", file=self.process.stdin, flush=True)
        rows: list[Row] = []
        for row in map(json.loads, self.process.stdout):
            if row == END:
                return rows
            rows.append(row)
        raise SystemExit(f"freshet failed at: {sql}")

    def finish(self) -> int:
        """Ends the process, and returns its peak resident memory in MiB."""
        assert self.process.stdin is not None
        self.process.stdin.close()
        _, status, usage = os.wait4(self.process.pid, 0)
        self.process.returncode = os.waitstatus_to_exitcode(status)
        if self.process.returncode != 0:
            raise SystemExit("freshet failed")
        return usage.ru_maxrss // 1024
