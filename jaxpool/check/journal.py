"""The file of results: one JSON object a line, appended as the check goes."""

import contextlib
import hashlib
import json
import threading
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def summary(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0][:300]


class Journal:
    """The rows of one setup. Those of other devices, versions or options stay in the file, unread.

    A row is written twice: as "started", and with its result. If only the first is there, the
    row took the whole process down with it.
    """

    def __init__(self, path: Path, setup: dict[str, Any]) -> None:
        self._path, self._lock, self._is_open = path, threading.Lock(), True
        self._setup = hashlib.sha256(json.dumps(setup).encode()).hexdigest()[:8]
        self.rows: dict[str, Row] = {}
        text = path.read_text() if path.exists() else ""
        for line in text.splitlines():
            with contextlib.suppress(json.JSONDecodeError):  # a killed process leaves half a line
                row = json.loads(line)
                if isinstance(row, dict) and row.get("setup") == self._setup:
                    self.rows[row["name"]] = row
        with path.open("a") as file:
            file.write("\n" if text and not text.endswith("\n") else "")
        died = ["The process died in this row. To try it again, pass another `--out`."]
        self._replace_started(status="crashed", faults=died)

    def status(self, name: str) -> str | None:
        return self.rows.get(name, {}).get("status")

    def append(self, name: str, **fields: Any) -> bool:
        """Whether the row was written, which it is not after `close`."""
        with self._lock:
            if self._is_open:
                self._write(name, **fields)
            return self._is_open

    def close(self) -> None:
        """Notes which row is still running, so that the next run does not take it for a crash."""
        with self._lock:
            self._is_open = False
            self._replace_started(status="cut short")

    def _replace_started(self, **fields: Any) -> None:
        for name in [name for name in self.rows if self.status(name) == "started"]:
            self._write(name, **fields)

    def _write(self, name: str, **fields: Any) -> None:
        self.rows[name] = {"name": name, **fields, "setup": self._setup}
        with self._path.open("a") as file:
            print(json.dumps(self.rows[name]), file=file)
