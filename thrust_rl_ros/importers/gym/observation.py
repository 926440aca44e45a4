"""What the network reads: the terms that the config or its layout states, or else the usual orders that fit."""

import re
from collections.abc import Iterator
from itertools import product
from typing import Any

from pydantic import BaseModel, Field

from thrust_rl_ros.contract.spec import Numbers, each
from thrust_rl_ros.importers.gym.layouts import KnownProgram, orders
from thrust_rl_ros.importers.gym.settings import FlatSettings
from thrust_rl_ros.importers.network.chain import ENCODED, ENCODER
from thrust_rl_ros.importers.options import ImportOptions, Notes
from thrust_rl_ros.utils.errors import error_context, wrong_value
from thrust_rl_ros.utils.validation import validate

Term = dict[str, Any]

_OF_JOINTS = ("joint_position", "joint_velocity", "last_action")
# What programs call each term, without case or underscores.
_NAMES = {
    "linear_velocity": "(base|root)?lin(ear)?vel(ocity)?b?",
    "angular_velocity": "(base|root)?ang(ular)?vel(ocity)?(b|body)?|gyro|omega",
    "projected_gravity": "(projected)?gravity(vec|b|orientation)?",
    "euler_angles": "(base)?(euler(xyz|angles)?|rpy)",
    "command": "(simple)?(velocity)?(commands?|cmd)",
    "joint_position": "(dof|joint)pos(itions?|rel)?",
    "joint_velocity": "(dof|joint)vel(ocity|ocities|rel)?",
    "last_action": "(last|prev|previous)?actions?",
}
_LEGGED_GYM_SCALES = {"linear_velocity": 2.0, "angular_velocity": 0.25, "joint_velocity": 0.05}
_GAIT_PERIODS = (0.8, 0.6, 0.5, 0.7, 1.0, 0.4)
_STANDING_BELOW = 0.1
_HISTORIES = {
    "frames_oldest_first": {"layout": "frame_major", "fill": "zeros"},
    "frames_newest_first": {"layout": "frame_major", "order": "newest_first", "fill": "zeros"},
    "terms_oldest_first": {"layout": "term_major"},
    "terms_newest_first": {"layout": "term_major", "order": "newest_first"},
}


class _Component(BaseModel):
    """A term of mjswan."""

    name: str
    scale: Numbers = [1.0]
    history_steps: int | None = Field(default=None, ge=1)
    pos_steps: list[int] | None = None
    subtract_default: bool = False


class Observer:
    """Builds the terms for a network of this `width`. It may see the `driven` joints, or all that are `listed`."""

    def __init__(
        self,
        settings: FlatSettings,
        width: int,
        driven: list[str],
        listed: list[str],
        options: ImportOptions,
        notes: Notes,
    ) -> None:
        self._settings, self._width, self._driven, self._listed = settings, width, driven, listed
        self._options, self._choose, self._notes = options, options.answers.choose, notes

    def contract(self, layout: KnownProgram, is_usual: bool) -> dict[str, Any] | None:
        """Return `observation` and `history`, or None if nothing fits. `is_usual` trusts the first order that does."""
        stated = self._settings.get("terms")
        if isinstance(stated, dict):
            return self._of_components(stated)
        if layout.observation:
            terms = self._expanded(layout.observation, self._driven)
        elif isinstance(stated, list):
            terms = self._expanded([self._meaning(str(name)) for name in stated], self._driven)
        elif fitting := self._fitting():
            terms = self._choose("terms", "the order of the terms", fitting, usual=is_usual)
            names = ", ".join(term["term"] for term in terms)
            self._notes.assume(f"The terms, which no file states, are {names}.", "observation")
        else:
            return None
        has_encoder = any(term["term"] == ENCODED for term in terms)
        frames = (
            round(self._settings.number("frames") or 1) if has_encoder else max(self._width // self._size(terms), 1)
        )
        self._settings.use_sizes(frames, self._size(terms), self._width)
        history = layout.contract.get("history") or {}
        if frames > 1 and not history:
            history = self._choose("history", "the layout of the history", _HISTORIES, usual=False)
        shaped = [
            self._shaped(term) | {"history_length": 1 if has_encoder and term.get("input") != ENCODER else frames}
            for term in terms
        ]
        return {"observation": shaped, "history": history}

    def _fitting(self) -> dict[str, list[Term]]:
        """Return the orders of which the network takes a whole number, and none with a history if any without."""
        frame, inputs, frames = map(self._settings.number, ("frame_size", "inputs", "frames"))
        found = {}
        for name, terms in self._usual_orders():
            size = self._size(terms)
            count, rest = divmod(self._width, size)
            # Some programs count only the earlier frames.
            if (
                not rest
                and frame in (None, size)
                and inputs in (None, size, self._width)
                and frames in (None, count, count - 1)
            ):
                found[name] = terms
        return {name: terms for name, terms in found.items() if self._size(terms) == self._width} or found

    def _usual_orders(self) -> Iterator[tuple[str, list[Term]]]:
        clocks = {"": None, "+clock": [0.0], "+two_clocks": [0.0, 0.5]}
        sights = {"": self._driven} | ({"+all_joints": self._listed} if self._listed != self._driven else {})
        for (name, words), velocity, clock, sight in product(orders().items(), ("", "+velocity"), clocks, sights):
            has = {"linear_velocity": bool(velocity), "gait_phase": bool(clock)}
            kept = [word.rstrip("?") for word in words if not word.endswith("?") or has[word.rstrip("?")]]
            if all((word in kept) == is_there for word, is_there in has.items()):
                timed = {
                    "term": "gait_phase",
                    "params": {"offsets": clocks[clock], "first_step": 1},
                    "is_guessed": True,
                }
                terms = [timed if word == "gait_phase" else word for word in kept]
                yield name + velocity + clock + sight, self._expanded(terms, sights[sight])

    def _expanded(self, entries: list[Any], seen: list[str]) -> list[Term]:
        terms = []
        for entry in ({"term": entry} if isinstance(entry, str) else entry for entry in entries):
            terms += [entry | {"term": name} for name in _OF_JOINTS] if entry["term"] == "joints" else [entry]
        return [term | {"params": {"joints": seen}} if term["term"] in _OF_JOINTS[:2] else term for term in terms]

    def _size(self, terms: list[Term]) -> int:
        def size(kind: str, params: dict[str, Any]) -> int:
            sizes = {"gait_phase": 2 * len(params.get("offsets", [0])), "last_action": len(self._driven)}
            listing = params.get("indices") or params.get("joints") or params.get("value")
            return len(listing) if listing else int(params.get("size") or sizes.get(kind, 3))

        return sum(size(term["term"], term.get("params", {})) for term in terms)

    def _meaning(self, name: str) -> Term:
        plain = re.sub(r"[\W_]", "", name.lower())
        kind = next((kind for kind, pattern in _NAMES.items() if re.fullmatch(pattern, plain)), None)
        return {"term": kind} if kind and name not in self._options.extra else self._options.users_term(name, _NAMES)

    def _shaped(self, term: Term) -> Term:
        kind, clip = term["term"], self._settings.number("clip")
        shaped: Term = term | {"clip": clip and [-clip, clip], "order": "scale_then_clip"}
        if kind == "gait_phase":
            shaped["params"] = self._clock(dict(term.get("params", {})), shaped.pop("is_guessed", False))
        elif kind == "last_action":
            shaped["params"] = {"clipped": True}
        elif kind == "command":
            scale = each(self._command_scale(), 3, self._settings.key_of("command") or "")
            shaped["scale"] = [scale[index] for index in term.get("params", {}).get("indices", range(3))]
        elif kind in _NAMES:
            shaped["scale"] = self._scale(kind)
        return shaped

    def _scale(self, kind: str) -> Any:
        if (stated := self._settings.numbers(kind)) is not None or kind not in _LEGGED_GYM_SCALES:
            return stated or [1.0]
        answers = {"legged_gym": [_LEGGED_GYM_SCALES[kind]], "none": [1.0]}
        if kind == "linear_velocity":
            return self._choose("velocity_scale", "the linear velocity's scale", answers, minor=True)
        return self._choose("scales", "the terms' scales", answers, usual=False)

    def _command_scale(self) -> Any:
        if stated := self._settings.numbers("command"):
            return stated
        linear, angular = (self._settings.numbers(kind) for kind in ("linear_velocity", "angular_velocity"))
        answers = {"as_velocities": [*(linear or [2.0])[:1] * 2, *(angular or [0.25])[:1]], "none": [1.0] * 3}
        return self._choose("command_scale", "the command's scale", answers, usual=bool(linear and angular), minor=True)

    def _clock(self, params: dict[str, Any], is_guessed: bool) -> dict[str, Any]:
        period, rate, below = map(self._settings.number, ("gait_period", "gait_rate", "standing_below"))
        if "period" not in params:
            periods = {f"{each:g}": each for each in _GAIT_PERIODS}
            stated = period or (rate and 1 / rate)
            params["period"] = stated or self._choose("gait_period", "the gait's period in s", periods, minor=True)
        if below and self._settings.get("stops_clock") is not False:
            params["standing_below"] = below
        if is_guessed:
            layouts = {layout: layout for layout in ("sin_cos", "cos_sin")}
            params["layout"] = self._choose("clock", "the order of the clock's waves", layouts, minor=True)
            stopping = {"runs": 0.0, "zeros": _STANDING_BELOW}
            if not below:
                params["standing_below"] = self._choose("standstill", "the clock at a standstill", stopping, minor=True)
        return params

    def _of_components(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """mjswan states each term with its settings. Its histories begin with the newest."""
        if len(inputs) != 1:
            raise wrong_value("obs_config", "feeds several inputs. Describe the policy with --contract.")
        [(name, group)] = inputs.items()
        group = group if isinstance(group, dict) else {"components": group}
        if not isinstance(group.get("components"), list):
            raise wrong_value(f"obs_config.{name}", "must be a list of terms. Correct it.")
        terms, frames = [], group.get("history_steps", 1)
        for place, entry in enumerate(group["components"]):
            with error_context(f"obs_config.{name}.{place}"):
                component = validate(_Component, entry)
                others = entry.keys() - {*_Component.model_fields, "joint_name", "joint_names", "_comment"}
                self._notes.unknown({key: entry[key] for key in others if entry[key] != [0, 0, -1]})
                term = self._meaning(component.name) | {"scale": component.scale}
            if term["term"] == "joint_position":
                term["params"] = {"relative": component.subtract_default}
            steps = component.history_steps or (4 if term["term"] == "last_action" and frames == 1 else 1)
            terms.append(
                term | {"ages": component.pos_steps}
                if component.pos_steps
                else term | {"history_length": steps * frames}
            )
        return {
            "observation": terms,
            "history": _HISTORIES["frames_newest_first" if frames != 1 else "terms_newest_first"],
        }
