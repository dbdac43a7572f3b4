"""Reads and updates the RECORD file of a wheel or an installed Python package."""

import csv
import hashlib
import io
from base64 import urlsafe_b64encode
from pathlib import Path
from typing import List, Mapping, Tuple


def read_rows(record: bytes) -> List[List[str]]:
    return [row for row in csv.reader(io.StringIO(record.decode(errors="surrogateescape"), newline="")) if row]


def hash_and_size(file: Path) -> Tuple[str, str]:
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        for chunk in iter(lambda: stream.read(1 << 20), b""):
            digest.update(chunk)
    return f"sha256={urlsafe_b64encode(digest.digest()).decode().rstrip('=')}", str(file.stat().st_size)


def updated(record: bytes, changes: Mapping[str, Tuple[str, str]]) -> bytes:
    """Replace the hash and size of each path in `changes`."""
    text = io.StringIO()
    rows = ([row[0], *changes.get(row[0], row[1:])] for row in read_rows(record))
    csv.writer(text, lineterminator="\r\n" if b"\r\n" in record else "\n").writerows(rows)
    return text.getvalue().encode(errors="surrogateescape")
