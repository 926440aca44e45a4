"""A gamepad's buttons by name, in the layout of ROS's `game_controller_node`."""

from thrust_rl_ros.utils.errors import InputError, did_you_mean

_NAMES = "A B X Y back guide start LS RS LB RB up down left right".split()  # noqa: SIM905
# The triggers are axes, and count as buttons past any that a gamepad has.
TRIGGER_AXES = {256: 4, 257: 5}
_NUMBERS = {name: number for number, name in enumerate(_NAMES)} | dict(zip(("LT", "RT"), TRIGGER_AXES, strict=True))
_UNITREE_NAMES = {"select": "back", "F1": "LS", "F2": "RS", "L1": "LB", "R1": "RB", "L2": "LT", "R2": "RT"}
_BY_ANY_NAME = {name.lower(): _NUMBERS[_UNITREE_NAMES.get(name, name)] for name in (*_NUMBERS, *_UNITREE_NAMES)} | {
    str(number): number for number in range(min(TRIGGER_AXES))
}


def parse_buttons(text: str) -> frozenset[int]:
    """Return the buttons of a combination such as RB+up."""
    parts = [part.strip() for part in text.split("+")]
    for part in parts:
        if part.lower() not in _BY_ANY_NAME:
            raise InputError(f"'{part:.40}' is no button. {did_you_mean(part, _NUMBERS)}")
    return frozenset(_BY_ANY_NAME[part.lower()] for part in parts)


def are_confusable(first: frozenset[int], second: frozenset[int]) -> bool:
    """Return whether one combination is held whenever the other is."""
    return first <= second or second <= first


def button_name(number: int) -> str:
    """Return a button's name or, if it has none, its number."""
    return next((name for name, known in _NUMBERS.items() if known == number), str(number))
