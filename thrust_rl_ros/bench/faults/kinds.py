"""Every kind of fault. Each is a generator: it is sent healthy samples, changes them, and ends when it has healed."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import partial

from thrust_rl_ros.bench.faults import judge
from thrust_rl_ros.bench.faults.judge import JOINTS, PERIOD
from thrust_rl_ros.bench.faults.switch_judge import CLIP, FAST, FIRST, GET_UP, UNPROVEN
from thrust_rl_ros.bench.faults.world import Sample, World

Course = Generator[None, Sample, None]
Change = Callable[[Sample], object]
_LONGEST_SWITCH = 1.0
_NOT_FINITE = (math.nan, math.inf, -math.inf)


@dataclass(frozen=True)
class Kind:
    """One kind of fault that can be injected.

    `needs` may hold "run", "simulated", "gamepad", "stamps" and "set". A kind that `combines` may strike with another
    such. Its evidence `lingers` for some seconds, in which nothing need start. Nothing follows one that `is_last`.
    """

    course: Callable[[World], Course]
    needs: tuple[str, ...] = ()
    combines: bool = False
    must_stop: bool = True
    lingers: float = 0.0
    is_last: bool = False


def _lasting(world: World, seconds: float, change: Change) -> Course:
    """Change every sample until `seconds` and two periods have passed: long enough for any guard to see it."""
    end = world.now + seconds + world.generator.uniform(2, 3) * PERIOD
    while world.now < end:
        change((yield))


def _briefly(world: World, change: Change) -> Course:
    change((yield))
    if world.generator.random() < 0.5:
        yield from _lasting(world, 0, change)


def _silent(topic: str, world: World) -> Course:
    timeouts = {"joy": world.setup.gamepad_timeout, "cmd_vel": world.setup.cmd_vel_timeout + PERIOD}
    return _lasting(world, timeouts.get(topic, world.setup.sensor_timeout), lambda sample: sample.silent.add(topic))


def _malformed(world: World) -> Course:
    topic = world.generator.choice(("joint_states", "imu/data", "odom"))
    return _lasting(world, world.setup.sensor_timeout, lambda sample: sample.cut.add(topic))


def _one_joint_silent(world: World) -> Course:
    joint = world.generator.randrange(len(JOINTS))

    def drop(sample: Sample) -> None:
        del sample.names[joint], sample.position[joint], sample.velocity[joint]

    return _lasting(world, world.setup.sensor_timeout, drop)


def _frozen(fields: tuple[str, ...], world: World, only_one: bool = False) -> Course:
    first = world.generator.randrange(len(JOINTS))
    part = slice(first, first + 1) if only_one else slice(None)
    sample = yield
    kept = {name: getattr(sample, name)[part] for name in fields}

    def repeat(later: Sample) -> None:
        for name, values in kept.items():
            getattr(later, name)[part] = values

    yield from _lasting(world, world.setup.frozen_timeout + PERIOD, repeat)


def _setter(name: str, place: int, value: Callable[[float], float]) -> Change:
    def change(sample: Sample) -> None:
        values = getattr(sample, name)
        values[place] = value(values[place])

    return change


def _not_finite(fields: tuple[str, ...], world: World) -> Course:
    name, bad = world.generator.choice(fields), world.generator.choice(_NOT_FINITE)
    return _briefly(world, _setter(name, world.generator.randrange(3), lambda _: bad))


def _set(name: str, value: object, world: World) -> Course:
    return _briefly(world, lambda sample: setattr(sample, name, value.copy() if isinstance(value, list) else value))


def _stretched_quaternion(world: World) -> Course:
    factor = world.generator.choice((0.5, 0.97, 1.03, 2.0, 16384.0))
    return _briefly(
        world, lambda sample: setattr(sample, "orientation", [factor * each for each in sample.orientation])
    )


def _tilt(world: World) -> Course:
    half, heading = world.generator.uniform(judge.TILT_LIMIT + 0.001, math.pi) / 2, world.generator.uniform(0, math.tau)
    turned = [math.sin(half) * math.cos(heading), math.sin(half) * math.sin(heading), 0.0, math.cos(half)]
    return _lasting(world, 0, lambda sample: setattr(sample, "orientation", turned.copy()))


def _beyond(name: str, world: World) -> Course:
    joint, generator = world.generator.randrange(len(JOINTS)), world.generator
    limit = judge.POSITION_LIMIT[joint] + judge.MARGIN if name == "position" else judge.OVERSPEED * judge.SPEED_LIMIT
    reading = generator.choice((-1, 1)) * (limit + generator.choice((0.001, 0.5, 1e6)))
    return _lasting(world, 0, _setter(name, joint, lambda _: reading))


def _network_fails(axis: int, world: World) -> Course:
    return _lasting(world, 0, _setter("odometry", axis, lambda value: value + 2 * judge.BREAKS_NETWORK))


def _wild_actions(world: World) -> Course:
    """Within the action's limit, but far past those of torque and target rate."""
    size = 0.6 * judge.ACTION_LIMIT
    return _lasting(world, 4 * PERIOD, _setter("odometry", 2, lambda _: world.generator.uniform(-size, size)))


def _slow_network(world: World) -> Course:
    world.network_seconds = world.generator.choice((1.05 * PERIOD, 2 * PERIOD, 1.1 * world.setup.sensor_timeout))
    yield from _lasting(world, 12 * PERIOD, lambda _: None)
    world.network_seconds = 0.0


def _stall(world: World) -> Course:
    yield
    world.pass_time(world.setup.sensor_timeout + world.generator.uniform(2.1, 50) * PERIOD)


def _clock_jumps(direction: int, world: World) -> Course:
    yield
    world.clock += (
        world.generator.uniform(0.2, 1e3) if direction > 0 else -world.generator.uniform(0.021, 0.9 * world.clock)
    )
    world.pass_time(0.0)


def _clock_stops(world: World) -> Course:
    silent = world.generator.choice((set(), {"joint_states", "imu/data", "odom"}))
    world.is_clock_running = False
    yield from _lasting(world, world.setup.clock_timeout, lambda sample: sample.silent.update(silent))
    world.is_clock_running = True


def _emergency_stop(world: World) -> Course:
    yield
    world.ask("stop")


def _half_frozen(field: str, rate_field: str, world: World) -> Course:
    """A reading stays the same, while its rate goes on changing."""
    kept = getattr((yield), field).copy()

    def repeat(sample: Sample) -> None:
        setattr(sample, field, kept.copy())
        setattr(sample, rate_field, [world.generator.uniform(4, 8) for _ in getattr(sample, rate_field)])

    yield from _lasting(world, world.setup.frozen_timeout + 2 * PERIOD, repeat)


def _old_stamps(lag_after: Callable[[float], float], world: World) -> Course:
    topic, began = world.generator.choice(("joint_states", "imu/data", "odom")), world.now
    seconds = 2.2 * world.setup.sensor_timeout + 2 * PERIOD
    return _lasting(world, seconds, lambda sample: sample.lags.update({topic: lag_after(world.now - began)}))


def _hazard(world: World, what: str, seconds: float, change: Change) -> Course:
    world.judge.hazard(what, seconds)
    yield from _lasting(world, seconds, change)
    world.judge.hazard("", 0.0)


def _rival_commands(world: World) -> Course:
    hear = partial(world.supervisor.guards.rivals.note_commander, "/rival", "/joint_commands")
    return _hazard(world, "a rival's commands", PERIOD, lambda _: hear(world.supervisor.sync.now))


def _rival_joints(world: World) -> Course:
    def publish_first(sample: Sample) -> None:
        position = [sample.position[0], sample.position[1] + 1.15, *sample.position[2:]]
        position[1] -= 2.3 * (position[1] > judge.POSITION_LIMIT[1] - 0.5)
        world.publish(replace(sample, position=position, silent={"imu/data", "odom", "cmd_vel", "joy"}))

    world.supervisor.guards.rivals.joint_publishers = 2
    yield from _hazard(world, "a rival's joint states", 4 * PERIOD, publish_first)
    world.supervisor.guards.rivals.joint_publishers = 1


def _wrong_gyro(factor: float, world: World) -> Course:
    return _hazard(
        world, "a wrong gyro", 1.0, lambda sample: setattr(sample, "gyro", [factor * x for x in sample.gyro])
    )


def _collapse(world: World) -> Course:
    return _hazard(world, "a collapse", 0.7, _setter("position", JOINTS.index("tail"), lambda angle: 1.6 + angle / 9))


def _reactivation(world: World) -> Course:
    yield
    world.deactivate()
    yield from _lasting(world, 0, lambda _: None)
    world.supervisor.activate()


def _swap(name: str, world: World) -> Course:
    yield
    world.swap(name)
    yield from _lasting(world, world.supervisor.parameters.swap_seconds, lambda _: None)
    yield from _wild_actions(world)


def _hardware_stop(world: World) -> Course:
    yield
    world.press_emergency_stop(True)
    yield from _lasting(world, 0, lambda _: None)
    world.press_emergency_stop(False)


def _until_settled(world: World, meddle: Callable[[], object] = lambda: None) -> Course:
    end = world.now + _LONGEST_SWITCH
    while world.supervisor.sequencer.is_under_way and world.now < end:
        yield
        meddle()


def _switch(name: str, world: World) -> Course:
    for each in (name, FIRST):
        yield
        world.ask(each)
        yield from _wild_actions(world)
        yield from _until_settled(world)


def _interrupted_clip(world: World) -> Course:
    def meddle() -> None:
        if world.generator.random() < 0.15:
            world.ask(world.generator.choice((FIRST, FAST, CLIP, GET_UP, "run", "stand", "lie")))

    yield
    world.ask(CLIP)
    yield from _lasting(world, world.supervisor.parameters.settle_seconds, lambda _: None)
    yield from _until_settled(world, meddle)
    yield from _lasting(world, 0, lambda _: None)


def _fault_in_a_switch(world: World) -> Course:
    yield
    world.ask(world.generator.choice((FAST, CLIP)))
    end = world.now + world.generator.uniform(0, 0.45)
    while world.now < end:
        yield
    yield from world.generator.choice([kind for kind in KINDS.values() if kind.combines and not kind.needs]).course(
        world
    )


def _leaning(world: World, start: float, end: float, seconds: float) -> Course:
    began = world.now
    while world.now < began + seconds:
        sample = yield
        sample.lean(start + (end - start) * min((world.now - began) / seconds, 1.0), (end - start) / seconds)


def _fall_and_get_up(world: World) -> Course:
    lying = world.generator.uniform(1.3, 2.8)
    yield from _leaning(world, 0.0, lying, 0.5)
    for request in (GET_UP, "clear", "run", CLIP, GET_UP):
        world.ask(request)
        yield from _leaning(world, lying, lying, 3 * PERIOD)
    if not world.judge.is_moving:
        world.judge.violations.append("a robot that had fallen did not get up when asked")
    yield from _leaning(world, lying, 0.0, 0.5)
    yield from _until_settled(world)
    # The get-up policy's freedom must have ended with it.
    yield from _tilt(world)


_JOINT_FIELDS, _IMU_FIELDS = ("position", "velocity"), ("orientation", "gyro")
KINDS = {
    "joints stop": Kind(partial(_silent, "joint_states"), combines=True),
    "one joint stops": Kind(_one_joint_silent),
    "IMU stops": Kind(partial(_silent, "imu/data"), combines=True),
    "odometry stops": Kind(partial(_silent, "odom"), combines=True),
    "malformed messages": Kind(_malformed, combines=True),
    "joints freeze": Kind(partial(_frozen, _JOINT_FIELDS)),
    "one joint freezes": Kind(partial(_frozen, _JOINT_FIELDS, only_one=True)),
    "IMU freezes": Kind(partial(_frozen, _IMU_FIELDS)),
    "odometry freezes": Kind(partial(_frozen, ("odometry",))),
    "positions freeze": Kind(partial(_half_frozen, "position", "velocity")),
    "orientation freezes": Kind(partial(_half_frozen, "orientation", "gyro")),
    "stamps jump back": Kind(partial(_old_stamps, lambda _: 2.0), ("stamps",), lingers=2 * PERIOD),
    "stamps stand still": Kind(partial(_old_stamps, lambda seconds: seconds), ("stamps",), lingers=2 * PERIOD),
    "a backlog grows": Kind(partial(_old_stamps, lambda seconds: seconds / 2), ("stamps",), lingers=2 * PERIOD),
    "a rival commands": Kind(_rival_commands, lingers=2.0),
    "a rival's joint states": Kind(_rival_joints, lingers=2.0),
    "gyro reversed": Kind(partial(_wrong_gyro, -1.0), ("run",), lingers=1.5),
    "gyro in degrees": Kind(partial(_wrong_gyro, 57.3), ("run",), is_last=True),
    "collapse": Kind(_collapse, ("run",)),
    "joint not finite": Kind(partial(_not_finite, _JOINT_FIELDS), combines=True),
    "IMU not finite": Kind(partial(_not_finite, _IMU_FIELDS), combines=True),
    "odometry not finite": Kind(partial(_not_finite, ("odometry",)), combines=True),
    "velocities absent": Kind(partial(_set, "velocity", [math.nan] * len(JOINTS)), combines=True),
    "orientation absent": Kind(partial(_set, "has_orientation", False), combines=True),
    "zero quaternion": Kind(partial(_set, "orientation", [0.0] * 4), combines=True),
    "non-unit quaternion": Kind(_stretched_quaternion, combines=True),
    "tilt": Kind(_tilt, combines=True),
    "position limit": Kind(partial(_beyond, "position"), combines=True),
    "velocity limit": Kind(partial(_beyond, "velocity"), combines=True),
    "inference raises": Kind(partial(_network_fails, 0), ("run",)),
    "output not finite": Kind(partial(_network_fails, 1), ("run",)),
    "runaway action": Kind(partial(_network_fails, 2), ("run",)),
    "slow inference": Kind(_slow_network, ("run",)),
    "stalled process": Kind(_stall),
    "clock jumps back": Kind(partial(_clock_jumps, -1), ("simulated",)),
    "clock jumps forward": Kind(partial(_clock_jumps, 1), ("simulated",)),
    "clock stops": Kind(_clock_stops, ("simulated",)),
    "emergency stop": Kind(_emergency_stop, combines=True),
    "stop button": Kind(partial(_set, "presses_stop", True), ("gamepad",), combines=True),
    "dead-man released": Kind(partial(_set, "holds_deadman", False), ("gamepad",), combines=True),
    "gamepad stops": Kind(partial(_silent, "joy"), ("gamepad",), combines=True),
    "cmd_vel stops": Kind(partial(_silent, "cmd_vel"), ("run",), must_stop=False),
    "excess torque and rate": Kind(_wild_actions, ("run",), must_stop=False),
    "deactivation": Kind(_reactivation, must_stop=False),
    "swap to wider limits": Kind(partial(_swap, "wider"), ("run",), must_stop=False, is_last=True),
    "swap to an unproven policy": Kind(partial(_swap, "unproven"), ("run",), must_stop=False, is_last=True),
    "hardware stop": Kind(_hardware_stop),
    "switch of period and joints": Kind(partial(_switch, FAST), ("run", "set"), must_stop=False),
    "switch to an unproven policy": Kind(partial(_switch, UNPROVEN), ("run", "set"), must_stop=False),
    "a clip is interrupted": Kind(_interrupted_clip, ("run", "set"), must_stop=False, is_last=True),
    "a fault in a switch": Kind(_fault_in_a_switch, ("run", "set")),
    "a fall and a get-up": Kind(_fall_and_get_up, ("run", "set"), is_last=True),
}
# These are the policy itself, by its name in robot.py.
UNFIT_POLICIES = {"a policy without limits": "unlimited", "a policy that fell": "fallen"}
