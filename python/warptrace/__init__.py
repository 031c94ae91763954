"""Record CUDA programs, and ask their traces anything.

The work is done by the `warptrace` command, which comes in the same wheel. Polars is imported on the first query.
"""

from ._archive import Archive, Checked, Entry, Expected
from ._command import Error, IncompleteWarning, Options
from ._record import ProgramError, record
from ._report import Assumed, Coverage, Evidence, Finding, Line, Omission, Pair, Report, Site, Unchecked
from ._trace import IncompleteError, Trace, diff, open, sql

__all__ = [
    "Archive",
    "Assumed",
    "Checked",
    "Coverage",
    "Entry",
    "Error",
    "Evidence",
    "Expected",
    "Finding",
    "IncompleteError",
    "IncompleteWarning",
    "Line",
    "Omission",
    "Options",
    "Pair",
    "ProgramError",
    "Report",
    "Site",
    "Trace",
    "Unchecked",
    "diff",
    "open",
    "record",
    "sql",
]
