"""The HTML report, drawn only from what a run folder holds."""

from stratagem.report.page import write_report

__all__ = ["write_report"]
