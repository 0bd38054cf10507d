"""The command line: ``python -m sklearn_device_follow check`` and ``run``."""

import sys

from ._cli._command import main

if __name__ == "__main__":
    sys.exit(main())
