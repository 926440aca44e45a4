"""`python -m thrust_rl_ros` is `thrust-rl`."""

import sys

from thrust_rl_ros.cli.main import main

sys.exit(main())
