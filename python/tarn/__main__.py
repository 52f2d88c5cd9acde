"""The `tarn` command."""

import os
import signal
import sys

from tarn._extension import core


def main() -> int:
    # Python's own handler would only be heard once the command had finished.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return core.run_command_line([os.fsencode(word) for word in sys.argv])


if __name__ == "__main__":
    sys.exit(main())
