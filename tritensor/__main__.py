import sys

from tritensor.cli import main

sys.exit(main())
