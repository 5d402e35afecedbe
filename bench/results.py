"""What a benchmark run found, and its JSON form."""

import dataclasses
import json
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self


@dataclass
class Measurement:
    """One way of running one row."""

    execute_us: float | None = None
    compile_s: float | None = None  # Kiln's `compile_s`, or torch.compile's first call.
    tune_s: float | None = None  # Kiln's alone.
    error_share: float | None = None  # The error as a share of what is allowed; None if unchecked.
    problem: str | None = None

    @property
    def valid_us(self) -> float | None:
        """The time, if the result was checked and right."""
        return self.execute_us if self.error_share is not None and self.problem is None else None


@dataclass
class RowResult:
    name: str
    kiln: Measurement = field(default_factory=Measurement)
    peers: dict[str, Measurement] = field(default_factory=dict)
    steps: list[dict[str, Any]] = field(default_factory=list)  # From `kiln explain --profile`.
    baseline: Measurement | None = None  # Of another build of Kiln.

    @property
    def measurements(self) -> dict[str, Measurement]:
        baseline = {"baseline": self.baseline} if self.baseline else {}
        return {"kiln": self.kiln} | baseline | self.peers

    @property
    def fastest_peer(self) -> tuple[str, float] | None:
        times = {mode: us for mode, peer in self.peers.items() if (us := peer.valid_us)}
        return min(times.items(), key=lambda item: item[1], default=None)

    @property
    def ratio(self) -> float | None:
        """How many times faster Kiln is than PyTorch's fastest mode."""
        peer, kiln_us = self.fastest_peer, self.kiln.valid_us
        return peer[1] / kiln_us if peer and kiln_us else None


@dataclass
class Results:
    conditions: dict[str, str]
    rows: list[RowResult]

    @property
    def ratios(self) -> dict[str, float]:
        return {row.name: row.ratio for row in self.rows if row.ratio}

    @property
    def geometric_mean(self) -> float | None:
        return statistics.geometric_mean(self.ratios.values()) if self.ratios else None

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(dataclasses.asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        saved = json.loads(path.read_text())
        for row in saved["rows"]:
            row["kiln"] = Measurement(**row["kiln"])
            row["baseline"] = row.get("baseline") and Measurement(**row["baseline"])
            row["peers"] = {mode: Measurement(**peer) for mode, peer in row["peers"].items()}
        return cls(saved["conditions"], [RowResult(**row) for row in saved["rows"]])
