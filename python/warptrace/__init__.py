"""Record CUDA programs, and ask their traces anything.

The work is done by the `warptrace` command, which comes in the same wheel. Polars is imported on the first query.
"""

from ._command import Error, IncompleteWarning
from ._record import ProgramError, record
from ._report import Coverage, Finding, Line, Report, Site
from ._trace import IncompleteError, Trace, open, sql

__all__ = [
    "Coverage",
    "Error",
    "Finding",
    "IncompleteError",
    "IncompleteWarning",
    "Line",
    "ProgramError",
    "Report",
    "Site",
    "Trace",
    "open",
    "record",
    "sql",
]
