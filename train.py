"""The same as `mishear train`."""

import sys

from mishear.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
