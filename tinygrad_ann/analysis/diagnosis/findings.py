"""What `diagnose` reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One mistake: its `kind`, `where` it is, the `problem` that it causes, and the `fix`."""

    kind: str
    where: str
    problem: str
    fix: str

    def __str__(self) -> str:
        return f"[{self.kind}] {self.where}: {self.problem}\n  Fix: {self.fix}"


class Findings(list[Finding]):
    """A list of findings that prints as a report."""

    def __repr__(self) -> str:
        return "\n".join(map(str, self)) or "No mistakes found."
