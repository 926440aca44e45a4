"""The fields of Unitree's messages. The offsets on the wire and the DDS types both come from this table."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_GO_HEAD = "u1[2] head, u1 level_flag, u1 frame_reserve, u4[2] sn, u4[2] version, u2 bandwidth"
_IMU = "f4[4] quaternion, f4[3] gyroscope, f4[3] accelerometer, f4[3] rpy"
_COMMAND = "u1 mode, f4 q, f4 dq, f4 tau, f4 kp, f4 kd"
_STATE = "u1 mode, f4 q, f4 dq, f4 ddq, f4 tau_est"
# Numbers have NumPy's codes. Every field of 8 bits is u1, also where the .msg files say int8.
_STRUCTS = {
    "go": {
        "LowState": f"{_GO_HEAD}, IMUState imu_state, MotorState[20] motor_state, BmsState bms_state, "
        "i2[4] foot_force, i2[4] foot_force_est, u4 tick, u1[40] wireless_remote, u1 bit_flag, f4 adc_reel, "
        "u1 temperature_ntc1, u1 temperature_ntc2, f4 power_v, f4 power_a, u2[4] fan_frequency, u4 reserve, u4 crc",
        "LowCmd": f"{_GO_HEAD}, MotorCmd[20] motor_cmd, BmsCmd bms_cmd, u1[40] wireless_remote, u1[12] led, "
        "u1[2] fan, u1 gpio, u4 reserve, u4 crc",
        "IMUState": f"{_IMU}, u1 temperature",
        "MotorState": f"{_STATE}, f4 q_raw, f4 dq_raw, f4 ddq_raw, u1 temperature, u4 lost, u4[2] reserve",
        "MotorCmd": f"{_COMMAND}, u4[3] reserve",
        "BmsState": "u1 version_high, u1 version_low, u1 status, u1 soc, i4 current, u2 cycle, u1[2] bq_ntc, "
        "u1[2] mcu_ntc, u2[15] cell_vol",
        "BmsCmd": "u1 off, u1[3] reserve",
    },
    "hg": {
        "LowState": "u4[2] version, u1 mode_pr, u1 mode_machine, u4 tick, IMUState imu_state, "
        "MotorState[35] motor_state, u1[40] wireless_remote, u4[4] reserve, u4 crc",
        "LowCmd": "u1 mode_pr, u1 mode_machine, MotorCmd[35] motor_cmd, u4[4] reserve, u4 crc",
        "IMUState": f"{_IMU}, i2 temperature",
        "MotorState": f"{_STATE}, i2[2] temperature, f4 vol, u4[2] sensor, u4 motorstate, u4[4] reserve",
        "MotorCmd": f"{_COMMAND}, u4 reserve",
    },
    "api": {
        "Request": "RequestHeader header, string parameter, bytes binary",
        "RequestHeader": "RequestIdentity identity, RequestLease lease, RequestPolicy policy",
        "RequestIdentity": "i8 id, i8 api_id",
        "RequestLease": "i8 id",
        "RequestPolicy": "i4 priority, bool noreply",
        "Response": "ResponseHeader header, string data, bytes binary",
        "ResponseHeader": "RequestIdentity identity, ResponseStatus status",
        "ResponseStatus": "i4 code",
    },
}


class Member(NamedTuple):
    """A field. `length` is 0 for one that is no array."""

    kind: str
    length: int
    name: str

    @property
    def is_struct(self) -> bool:
        """Whether `kind` names another struct."""
        return self.kind[0].isupper()


def members(family: str, struct: str) -> Iterator[Member]:
    """Yield a struct's fields in order."""
    for kind, count, name in re.findall(r"(\w+)(?:\[(\d+)\])? (\w+)", _STRUCTS[family][struct]):
        yield Member(kind, int(count or 0), name)
