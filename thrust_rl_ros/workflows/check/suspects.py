"""The mistakes that make a sound policy fail, each with the correction that would show it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import Any

import numpy as np

from thrust_rl_ros.contract.spec import PolicySpec, TermSpec, each
from thrust_rl_ros.sim.armature import armatures_of, trained_armatures, with_armature
from thrust_rl_ros.sim.joint_orders import joint_orders
from thrust_rl_ros.sim.physics import Physics
from thrust_rl_ros.sim.urdf import usual_armature
from thrust_rl_ros.utils.errors import listed
from thrust_rl_ros.utils.validation import validate
from thrust_rl_ros.workflows.check.commands import velocity_in
from thrust_rl_ros.workflows.check.conditions import Conditions
from thrust_rl_ros.workflows.check.subject import Subject
from thrust_rl_ros.workflows.check.trial import Trial

_NOTABLE_DAMPING = 0.25  # Of kd.
_SAME_POSE = 0.1
_SHARES_WORTH_A_TRY = (0.7, 1.4)
_EASILY_SWAPPED = ("angular_velocity", "projected_gravity", "command")


@dataclass(frozen=True)
class Suspect:
    """A mistake of some `kind`, and the `subject` and `conditions` without it.

    `claim` says what is wrong, `how` what was tried, and `fix` what to do.
    """

    kind: str
    claim: str
    how: str
    fix: str
    subject: Callable[[], Subject]
    conditions: Conditions = field(default_factory=Conditions)


def survivable(subject: Subject) -> Iterator[Suspect]:
    """Yield the mistakes with which a sturdy policy still walks."""
    spec = subject.spec
    if _has_history(spec):
        order = "newest_first" if spec.history.order == "oldest_first" else "oldest_first"
        terms = [term.model_copy(update={"ages": term.ages and term.ages[::-1]}) for term in spec.observation]
        fix = f"Set history.order to {order}" + ", and reverse each term's ages" * any(term.ages for term in terms)
        changed = _changed(subject, history=spec.history.model_copy(update={"order": order}), observation=terms)
        yield Suspect("the history", "The history looks reversed", "with the history reversed", fix, changed)
    if wheels := subject.wheels_on_position():
        fix = (
            f"For {listed(wheels)}, set action.mode to velocity, kp to 0, and the scale of their position in the "
            "observation to 0"
        )
        rolling = _changed(subject, **_rolling(spec, wheels))
        yield Suspect("the wheels", "Wheels driven by position", "with its wheels driven by velocity", fix, rolling)


def particular(subject: Subject, trials: list[Trial]) -> list[Suspect]:
    """Return the mistakes that this model, this contract or these runs point to."""
    return [*_in_the_model(subject), *survivable(subject), *_command_scale(subject, trials)]


def general(subject: Subject) -> list[Suspect]:
    """Return those that any contract may have."""
    return [*_joint_order(subject), *_term_order(subject), *_sizes(subject)]


def _changed(subject: Subject, **changes: Any) -> Callable[[], Subject]:
    return lambda: subject.with_contract(validate(PolicySpec, dict(subject.spec) | {"statistics": None} | changes))


def _has_history(spec: PolicySpec) -> bool:
    return any(len(spec.history.ages_of(term)) > 1 for term in spec.observation)


def _in_the_model(subject: Subject) -> Iterator[Suspect]:
    robot, spec, blame = subject.robot, subject.spec, "The model is at fault"
    own, torques = armatures_of(robot), dict(zip(robot.joint_names, robot.torque_limits, strict=True))
    if usual := {name: usual_armature(torques[name]) for name in spec.joint_names if not own[name]}:
        size = f"{np.median(list(usual.values())):.2g}"
        yield Suspect(
            "the model's armature",
            f"{blame}. These gains are unstable without armature, and {len(usual)} of its joints have none",
            "with that of usual motors",
            f'Give them their rotors\' inertia, as in <joint armature="{size}">, or import with --set armature={size}',
            lambda: replace(subject, robot=with_armature(robot, usual)),
        )
    if trained := {name: value for name, value in trained_armatures(spec).items() if not np.isclose(value, own[name])}:
        yield Suspect(
            "the model's armature",
            f"{blame}, or the training was. The armature of {listed(list(trained))} is not that of the training",
            "with the training's",
            "Find out which the robot has, and correct the model or train again",
            lambda: replace(subject, robot=with_armature(robot, trained)),
        )
    dofs, physics = robot.dofs[[robot.joint_names.index(name) for name in spec.joint_names]], Physics.of(robot)
    if (physics.fields["dof_damping"][dofs] > _NOTABLE_DAMPING * spec.kd)[spec.kd > 0].any():
        physics.fields["dof_damping"][dofs] = 0.0
        yield Suspect(
            "the model's damping",
            f"{blame}. Its joints' own damping adds to kd",
            "without it",
            "Take out of the model the damping that stands for the servos",
            lambda: replace(subject, robot=physics.applied_to(robot)),
        )
    start = [robot.at_rest.joint(name).qpos[0] for name in spec.joint_names]
    if robot.keyframe() is not None and not np.allclose(start, spec.default_position, atol=_SAME_POSE):
        yield Suspect(
            "the start",
            f"{blame}. Its keyframe is no start for this policy",
            "from the default pose",
            "Remove the keyframe, or add one named home in the policy's default pose",
            lambda: subject,
            Conditions(start=tuple(spec.default_position)),
        )


def _rolling(spec: PolicySpec, wheels: list[str]) -> dict[str, Any]:
    def blind(term: TermSpec) -> TermSpec:
        joints = term.params.get("joints") or spec.joint_names
        joints = [joints[index] for index in term.params.get("indices") or range(len(joints))]
        scales = zip(each(term.scale, len(joints), ""), joints, strict=True)
        return term.model_copy(update={"scale": [scale * (name not in wheels) for scale, name in scales]})

    modes = ["velocity" if name in wheels else mode for name, mode in spec.action_modes.items()]
    return {
        "kp": np.where(np.isin(spec.joint_names, wheels), 0.0, spec.kp),
        "action": spec.action.model_copy(update={"mode": modes}),
        "observation": [blind(term) if term.term == "joint_position" else term for term in spec.observation],
    }


def _command_scale(subject: Subject, trials: list[Trial]) -> Iterator[Suspect]:
    """Undo the share of each part of the command that the robot made."""
    runs = [(velocity_in(subject, trial.command), trial.run.achieved) for trial in trials if trial.run.achieved]
    if not (runs and subject.can_travel):
        return
    asked, achieved = np.swapaxes(np.array(runs), 0, 1)
    shares = np.divide((asked * achieved).sum(axis=0), np.square(asked).sum(axis=0) + 1e-12)
    is_off = (np.abs(shares) > 0.1) & ((shares < _SHARES_WORTH_A_TRY[0]) | (shares > _SHARES_WORTH_A_TRY[1]))
    if not is_off.any():
        return
    tables, terms, fixes = subject.policy.runner.tables, list(subject.spec.observation), []
    starts, factors = np.cumsum([0, *tables.term_sizes]), np.ones(tables.signal_size)
    factors[tables.slots["command"]] = 1 / np.where(is_off, shares, 1.0)
    for place, term in enumerate(terms):
        if term.term == "command":
            scale = (tables.scale * factors[tables.gather])[starts[place] : starts[place + 1]].round(2).tolist()
            terms[place] = term.model_copy(update={"scale": scale})
            fixes.append(f"observation.{place}.scale to about {scale}")
    made = ", ".join(
        f"{share:.1f} times its {axis.description}"
        for share, axis, off in zip(shares, subject.command.axes, is_off, strict=True)
        if off
    )
    claim, fix = f"The command's scale is wrong, as the robot makes {made}", f"Set {' and '.join(fixes)}"
    yield Suspect("the command's scale", claim, "with that undone", fix, _changed(subject, observation=terms))


def _joint_order(subject: Subject) -> Iterator[Suspect]:
    """Either the names were put to the source's lists wrongly, or only the network's order is another."""
    spec, driven = subject.spec, subject.spec.action_joints
    orders = {tuple(order): name for name, order in reversed(joint_orders(subject.robot, driven).items())}
    for order, name in orders.items():
        if list(order) == driven:
            continue
        renamed = dict(zip(driven, order, strict=True))
        how, fix = f"in the order '{name}'", f"Import it again with its joints in the order {','.join(order)}"
        relabelled = _with_names(spec, renamed) | {"joint_names": [renamed.get(own, own) for own in spec.joint_names]}
        places = [spec.joint_names.index(own) for own in relabelled["joint_names"]]
        relabelled["limits"] = {
            key: [each(values, len(places), "")[place] for place in places] if isinstance(values, list) else values
            for key, values in spec.limits
        }
        yield Suspect("the joints' order", "Joint order", how, fix, _changed(subject, **relabelled))
        moved = {key: getattr(spec, key)[places] for key in ("default_position", "kp", "kd")}
        if any(not np.array_equal(values, getattr(spec, key)) for key, values in moved.items()):
            yield Suspect("the joints' order", "Joint order", how, fix, _changed(subject, **relabelled, **moved))


def _with_names(spec: PolicySpec, renamed: dict[str, str]) -> dict[str, Any]:
    def named(joints: list[str] | None) -> list[str] | None:
        return joints and [renamed.get(name, name) for name in joints]

    terms = [
        term.model_copy(update={"params": term.params | {"joints": named(term.params["joints"])}})
        if "joints" in term.params
        else term
        for term in spec.observation
    ]
    return {"observation": terms, "action": spec.action.model_copy(update={"joints": named(spec.action.joints)})}


def _term_order(subject: Subject) -> Iterator[Suspect]:
    terms = subject.spec.observation
    places = [place for place, term in enumerate(terms) if term.term in _EASILY_SWAPPED]
    for order in list(permutations(places))[1:] if len(places) <= 3 else ():
        source = dict(zip(places, order, strict=True))
        swapped = [terms[source.get(place, place)] for place in range(len(terms))]
        how = f"in the order {', '.join(terms[place].label for place in order)}"
        fix = "Put the contract's terms in that order"
        yield Suspect("the terms' order", "The order of the terms", how, fix, _changed(subject, observation=swapped))
    if _has_history(subject.spec):
        history = subject.spec.history
        layout = "term_major" if history.layout == "frame_major" else "frame_major"
        changed = _changed(subject, history=history.model_copy(update={"layout": layout}))
        yield Suspect("the history", "The history's layout", f"as {layout}", f"Set history.layout to {layout}", changed)


def _sizes(subject: Subject) -> Iterator[Suspect]:
    spec = subject.spec
    for factor, word in ((0.5, "half"), (2.0, "twice")):
        action = spec.action.model_copy(update={"scale": [factor * scale for scale in spec.action.scale]})
        for kind, key, changes in (
            ("the action's scale", "action.scale", {"action": action}),
            ("the control period", "control_dt", {"control_dt": factor * spec.control_dt}),
            ("the gains", "kp and kd", {"kp": factor * spec.kp, "kd": factor * spec.kd}),
        ):
            fix = f"Compare {key} with the training"
            yield Suspect(kind, kind.capitalize(), f"at {word} the contract's", fix, _changed(subject, **changes))
