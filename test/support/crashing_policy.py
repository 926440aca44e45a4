"""The policy node, with a bug in its step that SIGUSR1 sets off."""

import signal
import sys

from thrust_rl_ros.ros import main
from thrust_rl_ros.supervisor.modes import ModeMachine

if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, lambda *_: setattr(ModeMachine, "blend", None))
    sys.argv.pop(1)
    sys.exit(main.policy())
