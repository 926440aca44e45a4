import pytest


@pytest.fixture(scope="session", autouse=True)
def confined_ros():
    """No test here can reach a robot: DDS is confined before the first node exists, and that is checked."""
    rclpy = pytest.importorskip("rclpy")
    from thrust_rl_ros.ros import loopback

    loopback.confine()
    rclpy.init()
    probe = rclpy.create_node("probe")
    loopback.verify(rclpy.get_rmw_implementation_identifier())
    probe.destroy_node()
    yield
    rclpy.try_shutdown()


@pytest.fixture
def graph(tmp_path):
    from support.graph import Graph

    graph = Graph(tmp_path)
    yield graph
    graph.close()
