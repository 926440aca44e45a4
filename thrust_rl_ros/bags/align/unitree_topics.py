"""A bag's LowState and LowCmd, in the jobs of the standard topics."""

from collections.abc import Sequence
from dataclasses import replace

from thrust_rl_ros.bags.align.topics import ROLES, absolute, named_lack, named_topic
from thrust_rl_ros.bags.read.contents import Bag, Messages
from thrust_rl_ros.bags.read.unitree import UNITREE_TYPES
from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.messages.bulk import Layout
from thrust_rl_ros.unitree.catalogue import model_files
from thrust_rl_ros.unitree.model import UnitreeModel, load_model
from thrust_rl_ros.utils.errors import InputError, listed

# The type that has each job, and the job whose setting names its topic.
_SOURCES = dict.fromkeys(("joint_states", "imu", "cmd_vel"), ("LowState", "joint_states"))
_SOURCES |= dict.fromkeys(("joint_commands", "joint_gains"), ("LowCmd", "joint_commands"))


class UnitreeTopics:
    """They stand in unless the bag has the standard commands too, as it has if our own driver ran."""

    def __init__(self, bag: Bag, settings: BagSettings) -> None:
        self._bag, self._settings = bag, settings
        has_ours = any(
            absolute(topic.name).endswith(ROLES["joint_commands"].ending) and len(topic.received)
            for topic in bag.topics.values()
        )
        self._state = self._find("joint_states") if settings.driver or not has_ours else None
        self._models = [load_model(settings.driver)] if settings.driver else []
        if self._state:
            family = UNITREE_TYPES[self._state.message_type][0]
            self._models = [model for model in self._models or map(load_model, model_files()) if model.family == family]
            if not self._models:
                raise InputError(
                    f"{self._state.name} is of unitree_{family}, which no {settings.driver} sends. Check driver."
                )

    @property
    def model(self) -> UnitreeModel | None:
        """The robot, if these topics are in use."""
        if self._state and len(self._models) > 1:
            choices = listed([f"driver={model.name}" for model in self._models])
            raise InputError(f"{self._state.name} does not say which robot it is of. Give one of {choices}.")
        return self._models[0] if self._state else None

    def narrow_to(self, joints: Sequence[str]) -> None:
        """Settle the model, if all that have these joints have them in the same slots."""
        fitting = [model for model in self._models if joints and model.slots().keys() >= set(joints)]
        if len({(model.imu_beyond, *map(model.slots().get, joints)) for model in fitting}) == 1:
            self._models = [min(fitting, key=lambda model: len(model.motors))]

    def topic(self, role: str) -> Messages | None:
        """Return the topic that does a job, with the model's joint names. A standard one that the user names wins."""
        if not self._state or role not in _SOURCES:
            return None
        named_by = _SOURCES[role][1]
        topic = None if role != named_by and getattr(self._settings, f"{role}_topic") else self._find(named_by)
        if not (topic and (model := self.model)):
            return None
        slots = model.slots()
        return replace(topic, joint_names=[*slots], joint_columns=[*slots.values()], layouts=[Layout((*slots,), ())])

    def _find(self, role: str) -> Messages | None:
        """Robots send the same states at a low rate too, under /lf."""
        types = tuple(name for name, (_, struct) in UNITREE_TYPES.items() if struct == _SOURCES[role][0])
        if given := getattr(self._settings, f"{role}_topic"):
            return None if named_lack(self._bag, given, types, "") else named_topic(self._bag, given, types, "")
        found = [topic for topic in self._bag.topics.values() if topic.message_type in types and len(topic.received)]
        # The arms of a humanoid may be commanded on a topic of their own, with the same type.
        return max(found, key=lambda topic: (topic.name.endswith("/lowcmd"), len(topic.received)), default=None)
