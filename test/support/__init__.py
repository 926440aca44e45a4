import sys
from pathlib import Path

TEST_FOLDER = Path(__file__).parents[1]
ROOT = TEST_FOLDER.parent
ROVER = TEST_FOLDER / "data" / "rover.xml"
CART_POLE = TEST_FOLDER / "data" / "cart_pole.xml"
DOG = TEST_FOLDER / "data" / "dog_description" / "urdf" / "dog.urdf.xacro"
MODELS = ROOT / "models"
THRUST_RL = [sys.executable, "-m", "thrust_rl_ros"]

TERM_PACKAGE_DIST_INFO = "users_terms-1.0.dist-info"
TERM_PACKAGE_ENTRY_POINTS = """[thrust_rl_ros.terms]
smoothed_range = support.users_terms:SmoothedRange
careless = support.users_terms:Careless
[thrust_rl_ros.rewards]
lean = support.users_terms:lean
[thrust_rl_ros.metrics]
longest = support.training:LONGEST_EPISODE
"""
