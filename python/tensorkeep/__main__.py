"""The `tensorkeep` command."""

import signal
import sys

from tensorkeep import _native


def main() -> int:
    # The command answers Ctrl-C itself, and Python's handler would wait for it to end.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command(["tensorkeep", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
