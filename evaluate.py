"""The same as `mishear evaluate`."""

import sys

from mishear.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
