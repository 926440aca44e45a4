"""Many robots of one model under PD control, each with physics of its own."""

from collections.abc import Sequence

import numpy as np

from thrust_rl_ros.contract.kinematics import apply, matrices
from thrust_rl_ros.contract.spec import PolicySpec
from thrust_rl_ros.contract.state import RobotState
from thrust_rl_ros.sim.backends.mujoco_cpu import batch_class, delay_shares
from thrust_rl_ros.sim.backends.mujoco_model import servo_spec
from thrust_rl_ros.sim.model import IMU_SITE, RobotModel
from thrust_rl_ros.sim.physics import Physics, load_into
from thrust_rl_ros.sim.robot import FALLEN_TILT, mujoco_silenced
from thrust_rl_ros.sim.stance import Stance
from thrust_rl_ros.utils.types import Array

_LONGEST_DELAY = 0.3
_COLLAPSED_SHARE = 0.5


class BatchedRobots:
    """Robots with a floating base. Arrays have a row for each, and per-joint ones follow the contract."""

    def __init__(
        self, robot: RobotModel, spec: PolicySpec, physics: Sequence[Physics], physics_dt: float, threads: int
    ) -> None:
        assert robot.base is not None
        count, joints = len(physics), [robot.joint_names.index(name) for name in spec.joint_names]
        strength = np.array([each.motor_strength[joints] for each in physics])
        limits = np.minimum(robot.torque_limits[joints], spec.limits.torque or np.inf)
        servos, self._substeps = servo_spec(robot, spec, limits, physics_dt)
        self.model = model = servos.compile()
        self._batch = batch = batch_class()(model, count, min(threads, count))
        self._gains = strength * spec.kp, strength * spec.kd, strength
        batch.expand("actuator_biasprm")[..., 1:3] = -np.stack(self._gains[:2], axis=2)
        batch.expand("actuator_forcerange")[:] *= strength[..., None]
        load_into(batch, physics)

        self.qpos, self._qvel, self._time = (batch.bind(field) for field in ("qpos", "qvel", "time"))
        self._positions = np.array([model.joint(name).qposadr[0] for name in spec.joint_names])
        self._speeds, free = robot.dofs[joints], model.body_jntadr[robot.base]
        self._pose = self.qpos[:, model.jnt_qposadr[free] :][:, :7]
        self._twist = self._qvel[:, model.jnt_dofadr[free] :][:, :6]
        start = Stance(robot, spec, "", []).data
        self._start, self._period = start.qpos.copy(), spec.control_dt
        self._lowest = start.xpos[robot.base, 2] - (1 - _COLLAPSED_SHARE) * start.site(IMU_SITE).xpos[2]
        self._least_upright = np.cos(min(spec.limits.tilt or FALLEN_TILT, FALLEN_TILT))
        self._lever = np.cross(np.eye(3), model.site(IMU_SITE).pos)
        self._own_delay = np.array([each.delay for each in physics])
        kept = 2 + int((self._own_delay.max() + _LONGEST_DELAY) / self._period)
        self._sent = np.zeros((count, kept, len(joints)))  # The newest first.
        self._world_velocity = np.zeros((count, 3))
        self.add_delay(0.0)
        self.reset(np.arange(count))

    def add_delay(self, seconds: float | Array) -> None:
        """Put this much, up to 0.3 s, on top of each robot's own delay."""
        steps = (self._own_delay + seconds)[:, None, None] / self.model.opt.timestep
        self._shares = delay_shares(steps, self._substeps, self._sent.shape[1])

    def reset(self, robots: Array) -> None:
        """Stand these robots at the start. Until the first command arrives, their motors hold the pose."""
        self._batch.reset(robots)
        self.qpos[robots], self._world_velocity[robots] = self._start, 0.0
        self._sent[robots] = (self._gains[0][robots] * self._start[self._positions])[:, None]

    def push(self, velocities: Array) -> None:
        """Add to each base's velocity (robots, 2) along the ground."""
        self._twist[:, :2] += velocities

    def step(self, targets: Array, robots: Array) -> Array:
        """Run these robots for a control period on positions, velocities and efforts, end to end. Return who fell."""
        self._sent[:, 1:] = self._sent[:, :-1]
        self._sent[:, 0] = sum(gain * part for gain, part in zip(self._gains, np.hsplit(targets, 3), strict=True))
        expected = self._time + self._period
        with mujoco_silenced():
            self._batch.rollout(self._substeps, self._shares[robots] @ self._sent[robots], record=(), ids=robots)
        # MuJoCo answers a blow-up by stopping or restarting the simulation.
        fell: Array = (np.abs(self._time - expected) > 1e-6) | ~(np.abs(self._qvel).max(axis=1) < 1e4)
        fell &= np.isin(np.arange(len(fell)), robots)
        self.qpos[fell], self._qvel[fell] = self._start, 0.0
        upright = 1 - 2 * np.square(self._pose[:, 4:6]).sum(axis=1)
        fell[robots] |= ((upright < self._least_upright) | (self._pose[:, 2] < self._lowest))[robots]
        return fell

    def read(self) -> RobotState:
        """Return the sensors, without noise, once after each step. The accelerometer gives its mean over that."""
        orientation, spin = self._pose[:, [4, 5, 6, 3]], self._twist[:, 3:].copy()
        to_world = matrices(orientation)
        to_body, velocity = to_world.swapaxes(1, 2), self._twist[:, :3] + apply(to_world, spin @ self._lever)
        acceleration = apply(to_body, (velocity - self._world_velocity) / self._period - self.model.opt.gravity)
        self._world_velocity = velocity
        joints = self.qpos[:, self._positions], self._qvel[:, self._speeds]
        return RobotState(*joints, orientation, spin, acceleration, apply(to_body, velocity))
