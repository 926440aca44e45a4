"""What a run reports about itself, worked out without ROS."""

from collections.abc import Mapping

from thrust_rl_ros.learn.metrics.registry import MetricRegistry, Stream, Value
from thrust_rl_ros.learn.recipe import Alarms
from thrust_rl_ros.utils.status import Level, Status

ERROR_FACTOR = 5


def shown(value: Value) -> str:
    """Return a value as text. Fixed decimals would show a learning rate as zero."""
    return value if isinstance(value, str) else f"{value:.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.5g}"


def stream_statuses(registry: MetricRegistry) -> list[Status]:
    """Return a status for each stream, with the values of its metrics."""
    values, failures, statuses = dict(registry.values), dict(registry.failures), []
    for stream in Stream:
        names = [name for name, metric in registry.metrics.items() if metric.stream is stream]
        known: dict[str, object] = {name: shown(values[name]) for name in names if name in values}
        failed = "; ".join(f"metric '{name}' was dropped: {failures[name]}" for name in names if name in failures)
        message = failed or ("measuring" if known else "no event yet")
        statuses.append(Status(stream.value, Level.WARN if failed else Level.OK, message, known))
    return statuses


def learning_statuses(values: Mapping[str, Value], alarms: Alarms) -> list[Status]:
    """Return PPO's alarms: KL blow-up and entropy collapse."""
    kl, exploration, statuses = values.get("kl"), values.get("exploration"), []
    if isinstance(kl, float):
        problem = "blow-up: updates move the policy too far. Lower learning_rate or epochs"
        statuses.append(_judged("KL", kl / alarms.kl, problem, {"kl": shown(kl)}))
    if isinstance(exploration, float):
        problem = "collapse: the policy has stopped exploring. Raise entropy_weight"
        excess = alarms.exploration / max(exploration, 1e-12)
        statuses.append(_judged("Entropy", excess, problem, {"exploration": shown(exploration)}))
    return statuses


def progress_status(idle_seconds: float, worse_validations: int, alarms: Alarms) -> Status:
    """Return the alarm for a stall: of the steps, or of the learning."""
    values: dict[str, object] = {"idle_seconds": idle_seconds, "validations_since_best": worse_validations}
    if idle_seconds >= alarms.stall_seconds:
        problem = "stall: no step is being made. Check that the environment answers"
        return _judged("Progress", idle_seconds / alarms.stall_seconds, problem, values)
    problem = "stall: validation stays below its best. The best policy is kept"
    return _judged("Progress", worse_validations / alarms.stall_validations, problem, values)


def updates_status(skipped: int, failed_rollouts: int) -> Status:
    """Return the alarm for losses that are not finite. It stays a WARN once there has been one."""
    level = Level.ERROR if failed_rollouts > 1 else Level.WARN if skipped else Level.OK
    problem = "updates were skipped, as a loss or a sample was not finite. Check the rewards and observations"
    return Status("Updates", level, problem if skipped else "finite", {"skipped": skipped})


def _judged(name: str, excess: float, problem: str, values: dict[str, object]) -> Status:
    level = Level.ERROR if excess >= ERROR_FACTOR else Level.WARN if excess >= 1 else Level.OK
    return Status(name, level, "fine" if level == Level.OK else problem, values)
