"""`python -m warptrace` is the command."""

import os
import sys

from ._command import executable

os.execv(executable(), ["warptrace", *sys.argv[1:]])
