"""A policy file on the simulator node's robot, without ROS. None of the trainer's code takes part."""

import numpy as np

from thrust_rl_ros import Controller, RobotState
from thrust_rl_ros.messages.decode import JointSample
from thrust_rl_ros.sim.model import load_robot
from thrust_rl_ros.sim.robot import SimulatedRobot


def drive(policy, model, command, seconds, delay=0.02, noise=None):
    """Yields the robot after each control period."""
    controller, robot = Controller.load(policy, "cpu"), SimulatedRobot(load_robot(model), delay=delay, noise=noise)
    spec, names = controller.spec, tuple(controller.spec.joint_names)
    assert spec.joint_names == robot.robot.joint_names
    robot.set_gains(JointSample(0, names, spec.kp, spec.kd, np.zeros(0)))
    for _ in range(round(seconds / spec.control_dt)):
        state = RobotState(*robot.read_joints()[:2])
        if robot.robot.base is not None:
            body = robot.read_body()
            state.orientation, state.angular_velocity = body.orientation, body.angular_velocity
        targets = controller.step(state, command)
        robot.command(JointSample(0, names, targets.position, targets.velocity, targets.effort))
        robot.advance(spec.control_dt)
        yield robot


def walk(policy, model, command, **conditions):
    """Returns, for 6 s after the first 2, the velocities as in a command, the feet's heights, and the place."""
    velocities, heights, places = [], [], []
    for robot in drive(policy, model, command, 8, **conditions):
        assert not robot.fell
        body = robot.read_body()
        velocities.append([*body.linear_velocity[:2], body.angular_velocity[2]])
        feet = [f"{end}_{side}_foot" for end in ("front", "rear") for side in ("left", "right")]
        heights.append([robot.data.geom(foot).xpos[2] - robot.model.geom(foot).size[0] for foot in feet])
        places.append(body.position)
    return np.array(velocities[100:]), np.array(heights[100:]), np.array(places[100:])
