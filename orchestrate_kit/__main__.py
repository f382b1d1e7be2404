import sys

from orchestrate_kit.cli import main

sys.exit(main())
