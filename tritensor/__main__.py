import sys

from tritensor.tools.cli import main

sys.exit(main())
