import sys

from mltoolkit.cli import main

sys.exit(main())
