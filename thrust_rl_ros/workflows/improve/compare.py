"""Compares two policies in simulation, or two recordings of a robot."""

from pathlib import Path

import numpy as np

from thrust_rl_ros.bags.align.recording import Recording
from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.sim.backends.mujoco_cpu import usable_cores
from thrust_rl_ros.sim.model import load_robot
from thrust_rl_ros.sim.physics import Physics
from thrust_rl_ros.sim.robot import LONGEST_PHYSICS_STEP
from thrust_rl_ros.sim.robot_facts import leg_facts
from thrust_rl_ros.utils.errors import InputError
from thrust_rl_ros.utils.types import OnProgress, unreported
from thrust_rl_ros.workflows.improve.holds import Holds, draw_commands, sizes_of
from thrust_rl_ros.workflows.improve.margins import Margins
from thrust_rl_ros.workflows.improve.recorded import has_odometry, recorded_holds, require_enough
from thrust_rl_ros.workflows.improve.simulation import Loop, Simulation
from thrust_rl_ros.workflows.improve.verdict import TrackingComparison, compare_holds
from thrust_rl_ros.workflows.improve.walker import load_walker

_ROBOTS = 32
_POSES = 200
_MOST_GENTLER = 0.7  # A robot that is asked for less errs less.


def compare_policies(
    before: Path, after: Path, robot: Path, odometry: bool = True, seed: int = 0, on_progress: OnProgress = unreported
) -> TrackingComparison:
    """Give both the same commands, within the limits of both."""
    old, new = load_walker(before, robot), load_walker(after, robot)
    if not (odometry or (old.legs and new.legs)):
        raise InputError(f"{robot}: its velocity cannot be estimated from legs. Leave out --no-odometry.")
    if not odometry and old.file.spec.joint_names != new.file.spec.joint_names:
        raise InputError("the policies' joints differ. Leave out --no-odometry.")
    limits = np.clip(old.command_limits, *new.command_limits)
    simulation = Simulation(old.robot, None if odometry else old.legs, usable_cores(), physics_dt=LONGEST_PHYSICS_STEP)
    physics = [Physics.of(old.robot)] * _ROBOTS
    commands, holds = draw_commands(limits, _ROBOTS, np.random.default_rng(seed)), list[Holds]()
    for walker in (old, new):
        on_progress(len(holds) / 4, "tracking")
        holds.append(Loop(simulation, walker.policy, physics).hold(commands))
    on_progress(0.5, "margins")
    margins = Margins(simulation, old.policy, physics[: _ROBOTS // 2], limits)
    return compare_holds(holds[0], holds[1], (margins.before, margins.of(new.policy)))


def compare_recordings(
    before: Path,
    after: Path,
    robot: Path | None,
    settings: BagSettings | None = None,
    on_progress: OnProgress = unreported,
) -> tuple[TrackingComparison, list[str]]:
    """Return the comparison, and notes. Unless both have odometry, both get their velocity from the legs of `robot`."""
    recordings = [Recording(bag, settings, on_progress) for bag in (before, after)]
    legs, joints = None, recordings[0].joint_names
    if lacking := [each.path for each in recordings if not has_odometry(each)]:
        if robot is None:
            raise InputError(
                f"{lacking[0]}: it has no odometry. Give --robot, and the velocity is estimated from the legs."
            )
        model = load_robot(robot)
        recordings[0].require(joints := model.joint_names, {})
        times = recordings[0].sample_times(joints)
        pose = np.nanmedian(
            recordings[0].sensors_at(times[:: 1 + len(times) // _POSES], joints)["joint_position"], axis=0
        )
        if model.base is None or not (legs := leg_facts(model, pose.tolist())).feet:
            raise InputError(f"{robot}: it does not stand on legs, so its velocity cannot be estimated. Record /odom.")
    old, new = (recorded_holds(recording, joints, legs) for recording in recordings)
    for holds, bag in ((old, before), (new, after)):
        require_enough(holds, [bag])
    comparison, (asked, now_asked) = (
        compare_holds(old, new),
        (sizes_of(holds.commands)[:, 0].mean() for holds in (old, new)),
    )
    if now_asked < _MOST_GENTLER * asked:
        comparison = comparison.objecting(
            f"it was asked for {now_asked:.2f} m/s on average, against {asked:.2f}, so drive both alike"
        )
    return comparison, list(dict.fromkeys(note for recording in recordings for note in recording.notes))
