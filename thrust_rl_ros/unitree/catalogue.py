"""The Unitree models that have a data file. The launch files import this, so it needs the standard library alone."""

from functools import cache
from pathlib import Path

from thrust_rl_ros.utils.files import shipped

LOOPBACK = "lo"


@cache
def model_files() -> dict[str, Path]:
    """Return each model's file, by the name that the parameter `driver` gives."""
    return {path.stem: path for path in sorted(shipped("config/unitree/go2.yaml").parent.glob("*.yaml"))}


def model_name(driver: str) -> str | None:
    """Return the model that a driver's name stands for, also as people write it: Go2-W is go2w."""
    typed = "".join(filter(str.isalnum, driver.lower()))
    return next((name for name in model_files() if name.replace("_", "") == typed), None)
