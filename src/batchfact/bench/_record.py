"""The benchmark's JSON record, and the ratios that are read from it."""

import datetime
import json
import platform
from pathlib import Path
from typing import Any

import torch

import batchfact
from batchfact.bench._contenders import OURS, VENDORS

VERSION = 1

Record = dict[str, Any]
Entry = dict[str, Any]  # one of a record's "cases"


def new(suite: str, command: str, device: torch.device) -> Record:
    on_gpu = device.type == "cuda"
    return {
        "version": VERSION,
        "suite": suite,
        "command": command,
        "date": datetime.date.today().isoformat(),
        "device": torch.cuda.get_device_name(device) if on_gpu else f"CPU ({platform.machine()})",
        "batchfact": batchfact.__version__,
        "torch": torch.__version__,
        "cases": [],
    }


def save(record: Record, path: Path) -> None:
    partial = path.with_name(path.name + ".partial")
    partial.write_text(json.dumps(record, indent=1, allow_nan=False) + "\n", encoding="utf-8")
    partial.replace(path)


def load(path: Path) -> Record:
    try:
        record: Record = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot read {path} as a benchmark record: {error}") from error
    keys = record.keys() if isinstance(record, dict) else set()
    # First, since another version may have other keys.
    if "version" in keys and record["version"] != VERSION:
        raise ValueError(f"{path} has version {record['version']!r}; this release reads {VERSION}")
    if not {"version", "cases", "device"} <= keys:
        raise ValueError(f"{path} is not a record written by `batchfact bench --json`")
    return record


def seconds(entry: Entry, name: str) -> float | None:
    value: float | None = entry["measurements"].get(name, {}).get("seconds")
    return value


def best_vendor(entry: Entry) -> float | None:
    return min(filter(None, (seconds(entry, name) for name in VENDORS)), default=None)


def speedup(entry: Entry, baseline: float | None) -> float | None:
    """None unless both sides ran and ours was right."""
    ours = seconds(entry, OURS)
    return baseline / ours if baseline and ours and is_correct(entry) else None


def is_correct(entry: Entry) -> bool:
    return bool(entry["measurements"][OURS]["correct"])


def groups(record: Record) -> dict[tuple[str, str], list[Entry]]:
    """The entries of each call and precision."""
    grouped: dict[tuple[str, str], list[Entry]] = {}
    for entry in record["cases"]:
        grouped.setdefault((entry["call"], entry["precision"]), []).append(entry)
    return grouped
