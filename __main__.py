"""`python -m mishear`, which is how torchrun starts a command."""

import sys

from mishear.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
