"""The benchmark's results as text."""

from collections import defaultdict
from typing import Any

from bench.results import Results, RowResult

MAX_PROFILE_LINES = 14


def _number(value: float | None, decimals: int = 1) -> str:
    return "-" if value is None else f"{value:,.{decimals}f}"


def table(lines: list[list[str]]) -> str:
    """The first and last columns hold text, the others numbers."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, middle, widths[1:]), last]).rstrip()
        for first, *middle, last in lines
    )


def timings(row: RowResult) -> str:
    times = ", ".join(f"{mode} {_number(x.execute_us)}" for mode, x in row.measurements.items())
    waits = f"first answer {_number(row.kiln.compile_s, 2)} s, tuning {_number(row.kiln.tune_s)} s"
    return f"{row.name} (us): {times}; {waits}"


def profile(row: RowResult) -> str:
    """The steps that have one summary are added up; the costliest come first."""
    groups: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for step in row.steps:
        groups[f"{step['kind']} {step['summary']}"].append(step)

    def total(summary: str, key: str) -> float:
        return sum(float(step.get(key, 0)) for step in groups[summary])

    ranked = sorted(groups, key=lambda summary: -total(summary, "time_us"))
    lines = [["", "us", "steps", "floor us", "GB/s", "TFLOP/s", ""]]
    for summary in ranked[:MAX_PROFILE_LINES]:
        us = total(summary, "time_us")
        rates = [total(summary, key) / us if us else 0 for key in ("bytes", "flops")]
        figures = [
            _number(us),
            str(len(groups[summary])),
            _number(total(summary, "floor_us")),
            _number(rates[0] / 1e3, 0),
        ]
        lines.append(["", *figures, _number(rates[1] / 1e6, 0), summary[:100]])
    if rest := ranked[MAX_PROFILE_LINES:]:
        us, steps = sum(total(x, "time_us") for x in rest), sum(len(groups[x]) for x in rest)
        lines.append(["", _number(us), str(steps), "", "", "", "others"])
    return table(lines)


def summary(results: Results) -> str:
    lines = [
        ["row", "kiln us", "torch us", "ratio", "compile_s", "first call s", "error", "torch mode"]
    ]
    problems = []
    for row in results.rows:
        mode, peer_us = row.fastest_peer or ("", None)
        first_call_s = row.peers["compile"].compile_s if "compile" in row.peers else None
        times = [_number(row.kiln.execute_us), _number(peer_us), _number(row.ratio, 2)]
        compiles = [_number(row.kiln.compile_s, 2), _number(first_call_s)]
        error = "FAILED" if row.kiln.problem else _number(row.kiln.error_share, 2)
        lines.append([row.name, *times, *compiles, error, mode])
        modes = row.measurements
        problems += [f"{row.name}, {mode}: {x.problem}" for mode, x in modes.items() if x.problem]
    text = [*problems, table(lines)]
    if results.geometric_mean:
        counted = f"{len(results.ratios)} of {len(results.rows)} rows"
        text.append(f"geometric mean of {counted}: {results.geometric_mean:.2f}x")
    text.append("error is Kiln's, as a share of what the check allows")
    text.append("; ".join(f"{key}: {value}" for key, value in results.conditions.items()))
    return "\n".join(text)
