import sys

from anygpu._cli import main

sys.exit(main())
