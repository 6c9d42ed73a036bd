"""``python -m fastkmcc``."""

import sys

from fastkmcc.cli import main

if __name__ == "__main__":
    sys.exit(main())
