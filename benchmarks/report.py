"""Turn measurements into Markdown tables, and judge them against their targets."""

import math
import re
from statistics import median
from typing import Any

from benchmarks.spec import Limit, Ratio, Result, Results, Workload


def duration(seconds: float) -> str:
    scale, unit = (
        (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 9.995e-4 else (1e6, "µs")
    )
    return f"{seconds * scale:.3g} {unit}"


def megabytes(count: float) -> str:
    return f"{count / 1e6:.4g} MB"


def table(rows: list[dict[str, str]]) -> str:
    """Lay out rows that share their keys, leaving out the columns that are empty."""
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[key] for key in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def measured(workload: Workload, case: str, name: str, result: Result) -> dict[str, str]:
    row = {"case": case, "contender": name}
    row |= dict.fromkeys(["median", "range", "first run", "peak memory", workload.check], "")
    row["epochs"] = ", ".join(map(str, result.epochs))
    if result.error:
        return row | {"median": "**failed**: " + result.error.splitlines()[0].replace("|", r"\|")}
    row["median"] = duration(median(result.seconds))
    if len(result.seconds) > 1:
        row["range"] = f"{duration(min(result.seconds))} to {duration(max(result.seconds))}"
    if result.first is not None:
        row["first run"] = duration(result.first)
    if result.memory:
        row["peak memory"] = megabytes(median(result.memory))
    if result.check is not None:
        row[workload.check] = f"{result.check:.5g}"
    return row


def verdict(goal_met: bool, floor_met: bool | None, checks: list[Any], tolerance: float) -> str:
    """`floor_met` is None where there is no floor, and so is the check of a mere yardstick."""
    if None not in checks and not math.isclose(checks[0], checks[-1], rel_tol=tolerance):
        return "**results differ**"
    if goal_met:
        return "goal met"
    return {True: "floor met", False: "**below floor**", None: ""}[floor_met]


def judge_ratio(target: Ratio, row: dict[str, Result], tolerance: float) -> dict[str, str] | None:
    peers = {name: result for name, result in row.items() if re.fullmatch(target.against, name)}
    if not peers:
        return None
    subject = row[target.subject]
    cells = {
        "floor": f"{target.floor:.3g}×" if target.floor else "",
        "goal": f"{target.goal:.3g}×" if target.goal else "",
    }
    # A failed peer may have been the fastest, so the others cannot stand in for it.
    if subject.error or any(peer.error for peer in peers.values()):
        return cells | {"against": ", ".join(peers), "verdict": "**failed**"}

    def figure(result: Result) -> float:
        return median(getattr(result, target.measure))

    best = min(peers, key=lambda name: figure(peers[name]))
    ratio = figure(peers[best]) / figure(subject)
    goal_met = target.goal is not None and ratio >= target.goal
    floor_met = ratio >= target.floor if target.floor else None
    return cells | {
        "against": best if target.measure == "seconds" else f"{best} (memory)",
        "result": f"{ratio:.2f}×",
        "verdict": verdict(goal_met, floor_met, [subject.check, peers[best].check], tolerance),
    }


def judge_limit(target: Limit, row: dict[str, Result], tolerance: float) -> dict[str, str] | None:
    if target.against and target.against not in row:
        return None
    cells = {"against": target.against, "floor": f"at most {duration(target.floor)}"}
    if target.goal is not None:
        cells["goal"] = f"at most {duration(target.goal)}"
    compared = [row[name] for name in (target.subject, target.against) if name]
    if any(result.error for result in compared):
        return cells | {"verdict": "**failed**"}
    seconds, direction = median(compared[0].seconds), ""
    if target.against:
        seconds -= median(compared[1].seconds)
        direction = " more" if seconds > 0 else " less"
    goal_met = target.goal is not None and seconds <= target.goal
    checks = [result.check for result in compared]
    return cells | {
        "result": duration(abs(seconds)) + direction,
        "verdict": verdict(goal_met, seconds <= target.floor, checks, tolerance),
    }


def verdicts(workload: Workload, results: Results) -> list[dict[str, str]]:
    """One row for each target and case whose contenders ran."""
    blank = dict.fromkeys(
        ["case", "contender", "against", "result", "floor", "goal", "verdict"], ""
    )
    rows = []
    for case, row in results.items():
        for target in workload.targets:
            cells = None
            if target.subject in row and isinstance(target, Limit):
                cells = judge_limit(target, row, workload.tolerance)
            elif target.subject in row and re.fullmatch(target.cases, case):
                cells = judge_ratio(target, row, workload.tolerance)
            if cells:
                rows.append(blank | {"case": case, "contender": target.subject} | cells)
    return rows


def section(name: str, workload: Workload, results: Results) -> str:
    figures = [
        measured(workload, case, contender, result)
        for case, row in results.items()
        for contender, result in row.items()
    ]
    tables = [table(rows) for rows in (figures, verdicts(workload, results)) if rows]
    return "\n\n".join([f"## {name}", workload.title, *tables]) + "\n"
