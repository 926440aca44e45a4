"""Unitree's messages, against the bytes of its own SDK and against Cyclone DDS's own coding."""

import json
import math
import random
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import ROOT
from support.unitree import message
from thrust_rl_ros.messages.cdr import MalformedMessageError
from thrust_rl_ros.messages.decode import JointSample
from thrust_rl_ros.unitree.catalogue import model_files, model_name
from thrust_rl_ros.unitree.command import LowCommand
from thrust_rl_ros.unitree.model import before_joint, load_model
from thrust_rl_ros.unitree.remote import read_remote
from thrust_rl_ros.unitree.state import LowState
from thrust_rl_ros.unitree.structs import members
from thrust_rl_ros.unitree.wire import wire_of
from thrust_rl_ros.utils import rotation
from thrust_rl_ros.utils.errors import InputError

TYPES = [(family, name) for family in ("go", "hg") for name in ("LowState", "LowCmd")]


def samples_of(name):
    path = ROOT.parent / "shared" / "unitree" / f"{name}.json"
    if not path.exists():
        pytest.skip("Unitree's reference bytes are not beside the project")
    return json.loads(path.read_text())["samples"]


def flattened(values, path=""):
    """Yields each number with its field's path, in the order of the wire."""
    if isinstance(values, dict):
        for key, inner in values.items():
            yield from flattened(inner, f"{path}.{key}".lstrip("."))
    elif isinstance(values, list):
        for inner in values:
            yield from flattened(inner, path)
    else:
        yield path, values


def by_path(values):
    found = {}
    for path, value in flattened(values):
        found.setdefault(path, []).append(value)
    return found


@pytest.mark.parametrize(("family", "name"), TYPES)
def test_every_field_and_the_crc_are_as_in_the_reference_bytes(family, name):
    wire = wire_of(family, name)
    for sample in samples_of(f"{family}_{name.lower()}"):
        data, written = bytes.fromhex(sample["cdr_hex"]), wire.blank()
        for path, values in by_path(sample["values"]).items():
            assert wire.read(data, path).tolist() == values, path
            wire.write(written, path, 0 if path == "crc" else values)
        assert wire.sealed(written) == data


def test_the_calls_of_the_motion_switcher_are_as_in_the_reference_bytes():
    pytest.importorskip("cyclonedds")
    from thrust_rl_ros.unitree import motion_switcher

    samples = {sample["name"]: sample for sample in samples_of("api")}
    for name, number, call in (("check", 7001, motion_switcher.CHECK), ("release", 7002, motion_switcher.RELEASE)):
        request, answer = motion_switcher.make_request(number, call), samples[f"{name}_mode_response"]
        assert request.serialize().hex() == samples[f"{name}_mode_request"]["cdr_hex"]
        assert motion_switcher.make_response(request, answer["values"]["data"]).serialize().hex() == answer["cdr_hex"]


@pytest.mark.parametrize(("family", "name"), TYPES)
def test_the_offsets_are_those_of_cyclones_own_coding(family, name):
    idl = pytest.importorskip("thrust_rl_ros.unitree.idl")
    generator = random.Random(0)

    def made(kind):
        plain, fields = {}, {}
        for member in members(family, kind):
            pairs = [
                made(member.kind) if member.is_struct else (generator.randrange(100),) * 2
                for _ in range(member.length or 1)
            ]
            plain[member.name], objects = map(list, zip(*pairs, strict=True))
            fields[member.name] = objects if member.length else objects[0]
        return plain, idl.idl_type(family, kind)(**fields)

    values, sample = made(name)
    data = sample.__idl__.serialize(sample)
    assert len(data) == wire_of(family, name).size
    assert all(wire_of(family, name).read(data, path).tolist() == own for path, own in by_path(values).items())


def test_the_crc_is_that_of_the_c_struct_bit_by_bit():
    data = message("hg", "LowCmd", mode_machine=5, motor_cmd__mode=1, motor_cmd__q=np.arange(35) / 7)
    as_in_c = struct.pack("<BBxx", 0, 5) + b"".join(struct.pack("<B3xf20x", 1, q / 7) for q in range(35)) + bytes(16)
    crc = 0xFFFFFFFF
    for [word] in struct.iter_unpack("<I", as_in_c):
        crc ^= word
        for _ in range(32):
            crc = (crc << 1 & 0xFFFFFFFF) ^ (0x04C11DB7 * (crc >> 31))
    assert data[-4:] == crc.to_bytes(4, "little")


def test_a_type_that_is_described_otherwise_is_refused_before_any_network_is_joined(monkeypatch):
    idl = pytest.importorskip("thrust_rl_ros.unitree.idl")
    from thrust_rl_ros.unitree import network

    idl.require_known_types()
    monkeypatch.setattr(network, "Domain", lambda *_: pytest.fail("it joined"))
    monkeypatch.setitem(idl._PRIMITIVES, "u1", idl.types.uint8)
    idl.idl_type.cache_clear()
    try:
        with pytest.raises(InputError, match="could crash the robot's own programs"):
            network.RobotNetwork("go", "lo")
    finally:
        idl.idl_type.cache_clear()


@pytest.mark.parametrize(
    ("interface", "cause"), [("", "no network interface was given"), ("absent0", "has no interface")]
)
def test_the_interface_has_no_default(interface, cause):
    network = pytest.importorskip("thrust_rl_ros.unitree.network")
    with pytest.raises(InputError, match=f"{cause}.* There are: .*lo"):
        network.RobotNetwork("go", interface)


def test_the_remote_has_the_buttons_and_the_signs_of_a_game_controller():
    assert read_remote(bytes(40)) is None
    # L1, L2 and Y; the left stick right and up, and the right stick left.
    axes, buttons = read_remote(struct.pack("<2xH3f4xf16x", 1 << 1 | 1 << 5 | 1 << 11, 0.25, -0.5, math.nan, 3.0))
    assert (axes, np.flatnonzero(buttons).tolist()) == ([-0.25, 1, 0.5, 0, -1, 0], [3, 9])


@pytest.mark.parametrize(
    ("name", "count", "slots"),
    [
        ("go2", 12, {"FR_hip_joint": 0, "FL_calf_joint": 5, "RL_hip_joint": 9}),
        ("Go2-W", 16, {"FR_foot_joint": 12, "RL_wheel_joint": 15}),
        ("B2", 12, {"RR_thigh_joint": 7}),
        ("h1", 19, {"right_hip_roll_joint": 0, "torso_joint": 6, "left_ankle_joint": 10, "left_elbow_joint": 19}),
        ("H1-2", 27, {"left_hip_yaw_joint": 0, "torso_joint": 12, "right_wrist_yaw_joint": 26}),
        ("g1", 29, {"left_hip_pitch_joint": 0, "waist_yaw_joint": 12, "right_shoulder_pitch_joint": 22}),
    ],
)
def test_each_model_has_its_motors_in_unitrees_slots_and_its_poses_within_range(name, count, slots):
    model = load_model(name)
    assert (len(set(model.slots().values())), model.slots().items() >= slots.items()) == (count, True)
    for motor in filter(None, model.motors):
        low, high = motor.range
        assert low is None or low <= min(motor.stand, motor.lie or low) <= max(motor.stand, motor.lie or low) <= high
    assert model_name(name) in model_files()


def commanded(name, names, mode_machine=0):
    model, count = load_model(name), len(names)
    state = LowState(model)
    state.store(
        message(
            model.family, "LowState", motor_state__q=0.4, **({"mode_machine": mode_machine} if mode_machine else {})
        )
    )
    command = LowCommand(model, state)
    command.set_gains(JointSample(0, tuple(names), np.full(count, 20.0), np.full(count, 0.5), np.zeros(0)))
    targets = JointSample(0, tuple(names), np.arange(count) + 1.0, np.zeros(count), np.zeros(count))

    def at(time):
        command.set_targets(targets, time)
        data = command.encode()
        return lambda path: wire_of(model.family, "LowCmd").read(data, path).tolist()

    return at


def test_an_h1s_command_has_each_motors_mode_and_leaves_its_unused_slot_without_a_target():
    read = commanded("h1", ["left_ankle_joint", "right_hip_roll_joint"])(0)
    assert read("motor_cmd.mode") == [10] * 10 + [1] * 10
    assert (read("head"), read("level_flag")) == ([0xFE, 0xEF], [0xFF])
    assert [read("motor_cmd.q")[slot] for slot in (10, 0, 9)] == [1, 2, np.float32(2.146e9)]
    assert (read("motor_cmd.kp")[9], read("motor_cmd.kd")[9]) == (0, 0)


def test_a_g1s_other_motors_go_gently_to_their_pose_and_those_that_its_build_lacks_get_nothing():
    at = commanded("g1", ["left_knee_joint"], mode_machine=4)
    assert [at(time)("motor_cmd.q")[12] for time in (5, 6, 7, 9)] == pytest.approx([0.4, 0.2, 0, 0])
    assert (at(9)("motor_cmd.kp")[12:15], at(9)("mode_machine")) == ([300, 0, 0], [4])


def test_an_imu_in_the_torso_reads_as_one_on_the_base():
    base, waist = rotation.from_roll_pitch_yaw(0.1, 0.2, 0.3), rotation.from_roll_pitch_yaw(0, 0, math.pi / 2)
    torso = rotation.multiply(base, waist), (0, -1, 2), (0, -3, 9)
    np.testing.assert_allclose(np.hstack(before_joint(torso, math.pi / 2, 2)), [*base, 1, 0, 0, 3, 0, 9], atol=1e-12)


def test_a_state_with_a_wrong_crc_is_dropped_and_one_without_any_is_not():
    state, data = LowState(load_model("g1")), message("hg", "LowState", motor_state__q=1)
    with pytest.raises(MalformedMessageError, match="CRC"):
        state.store(data[:-1] + bytes([data[-1] ^ 1]))
    state.store(data[:-4] + bytes(4))
    assert state.joints[0, 0] == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("word", [b"\x01\x00\x80\x7f", b"\x00\x00\x80\x7f"], ids=["signalling NaN", "infinity"])
@pytest.mark.parametrize("name", sorted(model_files()))
def test_a_state_that_is_not_finite_is_passed_on_without_a_warning(name, word):
    model = load_model(name)
    state, size = LowState(model), wire_of(model.family, "LowState").size
    state.store(b"\0\1\0\0" + word * (size // 4 - 2) + bytes(4))
    assert (np.isfinite(np.hstack(state.base_imu())).any(), state.is_at_rest()) == (False, False)


@pytest.mark.filterwarnings("error")
@given(st.sampled_from(sorted(model_files())), st.integers(0, 2**32), st.integers(-2, 20))
def test_any_bytes_are_a_state_or_malformed(name, seed, extra):
    model = load_model(name)
    state, size = LowState(model), wire_of(model.family, "LowState").size
    data = (b"\0\1\0\0" + random.Random(seed).randbytes(size - 8) + bytes(30))[: size + extra]
    try:
        state.store(data)
    except MalformedMessageError:
        assert not 0 <= extra < 16
    else:
        assert isinstance(state.failure() + state.nearly_too_hot(), str)
        assert np.abs(state.remote()[0]).max() <= 1
        assert (len(np.hstack(state.base_imu())), state.is_at_rest()) == (10, False)
