"""Which of a bag's topics has which job."""

import re
from typing import NamedTuple

from thrust_rl_ros.bags.read.contents import Bag, Messages
from thrust_rl_ros.bags.settings import BagSettings
from thrust_rl_ros.bags.write.writer import UNHEARD
from thrust_rl_ros.messages import topics as standard
from thrust_rl_ros.utils.errors import InputError, listed

_JOINT_STATE = (standard.JOINT_STATE,)
ARRAYS = (standard.FLOAT64_ARRAY, standard.FLOAT32_ARRAY)
_MOST_LISTED = 20


class Role(NamedTuple):
    """A topic is known by the end of its name, which is the policy node's, or else by the pattern `likely`."""

    ending: str
    types: tuple[str, ...]
    likely: str


ROLES = {
    "joint_states": Role(f"/{standard.JOINT_STATES_TOPIC}", _JOINT_STATE, r"(?!.*(command|cmd|target|gain))"),
    "imu": Role(f"/{standard.IMU_TOPIC}", (standard.IMU,), r""),
    "odom": Role(f"/{standard.ODOMETRY_TOPIC}", (standard.ODOMETRY,), r""),
    "cmd_vel": Role(f"/{standard.CMD_VEL_TOPIC}", (standard.TWIST, standard.TWIST_STAMPED), r".*cmd"),
    "joint_commands": Role(f"/{standard.JOINT_COMMANDS_TOPIC}", _JOINT_STATE, r".*(command|cmd|target)"),
    "joint_gains": Role(f"/{standard.JOINT_GAINS_TOPIC}", _JOINT_STATE, r".*gain"),
    **{
        topic: Role(f"/{topic}", ARRAYS, rf".*{interface}.*commands$")
        for interface, topic in standard.FORWARD_TOPICS.items()
    },
    "step": Role("/step", ARRAYS[:1], r"(?!)"),
}


def find_topic(bag: Bag, settings: BagSettings, role: str) -> Messages | None:
    """Return the topic with that job, if there is one that has messages. Refuse to guess between several."""
    ending, types, likely = ROLES[role]
    if given := getattr(settings, f"{role}_topic"):
        return named_topic(bag, given, types, f"{role}_topic")
    fitting = [topic for topic in bag.topics.values() if topic.message_type in types and len(topic.received)]
    for pattern in (f"{ending}$", f".*{ending}$", likely):
        found = [topic for topic in fitting if re.match(pattern, absolute(topic.name))]
        if len(found) > 1:
            names = listed(sorted(topic.name for topic in found))
            raise InputError(f"several topics may be the {role}: {names}. Choose one with {role}_topic.")
        if found:
            return found[0]
    return None


def named_topic(bag: Bag, name: str, types: tuple[str, ...], asker: str) -> Messages:
    """Return a topic that the user has named."""
    if lack := named_lack(bag, name, types, asker):
        raise InputError(f"{lack} {what_it_has(bag)}")
    return _named(bag, name)[0]


def named_lack(bag: Bag, name: str, types: tuple[str, ...], asker: str) -> str:
    """Return why there is no such topic, or nothing."""
    found = _named(bag, name)
    if len(found) != 1:
        return f"{asker} is '{name}', and the bag has no one topic of that name. Record it, or give its whole name."
    if found[0].message_type not in types:
        return f"{asker} is '{name}', a {found[0].message_type}. Give a topic of {' or '.join(types)}."
    return ""


def topic_lack(role: str, reader: str) -> str:
    """Return the cause and the fix for a topic that is missing."""
    ending, types, _ = ROLES[role]
    return f"{reader} needs a topic such as {ending}, of {types[0]}. Record it, or name it with {role}_topic."


def absolute(name: str) -> str:
    """Return a topic's name with its leading slash."""
    return "/" + name.lstrip("/")


def what_it_has(bag: Bag) -> str:
    """Return a sentence that lists the topics."""
    topics = [
        f"{each.name} ({each.message_type.rpartition('/')[2]})" for each in bag.topics.values() if len(each.received)
    ]
    return f"The bag has {listed(topics, _MOST_LISTED) or 'no messages'}."


def _named(bag: Bag, name: str) -> list[Messages]:
    """Our own bags leave out the namespace, and others have it."""
    topics, wanted = (
        [topic for topic in bag.topics.values() if len(topic.received)],
        absolute(name.replace("~", "policy")),
    )
    found = [topic for topic in topics if absolute(topic.name) in (wanted, UNHEARD + wanted)]
    return found if found or name.startswith("/") else [topic for topic in topics if topic.name.endswith(wanted)]
