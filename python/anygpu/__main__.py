import sys

from anygpu._cli.main import main

sys.exit(main())
