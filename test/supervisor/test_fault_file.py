import pytest

from thrust_rl_ros.inputs.sensors import Fault
from thrust_rl_ros.supervisor.fault_file import FaultFile


def stored_after(path, *faults):
    file = FaultFile(path)
    for fault in faults:
        file.keep(fault)
    file.close()
    return file.fault


def test_the_last_change_is_what_the_next_node_finds(tmp_path):
    path, tilt = tmp_path / "new" / "robot.json", Fault("tilt", "it fell", "70 degrees")
    stored_after(path, Fault("stop", "emergency stop"), None, tilt)
    assert stored_after(path) == tilt
    stored_after(path, None)
    assert (stored_after(path), path.exists()) == (None, False)


@pytest.mark.parametrize("data", [b"", b"{", b"[]", b'{"guard": "tilt"}', b"\xff"])
def test_a_file_that_cannot_be_read_is_a_fault_too(tmp_path, data):
    (tmp_path / "robot.json").write_bytes(data)
    assert "which is unreadable" in stored_after(tmp_path / "robot.json").message
