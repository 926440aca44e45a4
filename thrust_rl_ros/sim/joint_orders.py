"""The orders in which simulators list a robot's joints. A network keeps the one that it was trained in."""

from collections.abc import Sequence

from thrust_rl_ros.sim.model import RobotModel
from thrust_rl_ros.unitree.model import models_with


def joint_orders(robot: RobotModel, names: Sequence[str]) -> dict[str, list[str]]:
    """Return these joints in each order, by its name. Some orders may be the same."""
    children = _children(robot, names)
    orders = {"model": sorted(names, key=lambda name: robot.model.joint(name).id)}
    if not robot.source.is_urdf:
        orders["motors"] = sorted(names, key=robot.joint_names.index)
    of_unitree = {tuple(sorted(names, key=model.slots().__getitem__)) for model in models_with(names)}
    if len(of_unitree) == 1:
        orders["unitree"] = list(of_unitree.pop())
    return orders | {"depth_first": _depth_first(children, ""), "breadth_first": _breadth_first(children)}


def _children(robot: RobotModel, names: Sequence[str]) -> dict[str, list[str]]:
    """Return the joints that follow each, by name, with "" for the base. Joints that are not named count as fixed."""
    model, children = robot.model, dict[str, list[str]]()
    named = {int(model.joint(name).dofadr[0]): name for name in sorted(names)}
    for dof, name in named.items():
        parent = model.dof_parentid[dof]
        while parent >= 0 and parent not in named:
            parent = model.dof_parentid[parent]
        children.setdefault(named.get(parent, ""), []).append(name)
    return children


def _depth_first(children: dict[str, list[str]], parent: str) -> list[str]:
    """Limb by limb, as Isaac Gym and Newton do."""
    return [joint for child in children.get(parent, []) for joint in (child, *_depth_first(children, child))]


def _breadth_first(children: dict[str, list[str]]) -> list[str]:
    """Level by level, as PhysX does in Isaac Lab."""
    queue = [""]
    for name in queue:
        queue += children.get(name, [])
    return queue[1:]
