"""Builds with colcon and installs with pip."""

from glob import glob

from setuptools import find_packages, setup

PACKAGE = "thrust_rl_ros"
SHARED_FOLDERS = ("launch", "config", "config/unitree", "examples/ros2_control", "models")

setup(
    name=PACKAGE,
    version="0.1.0",
    description="Run reinforcement-learning policies on ROS 2 robots, and train them.",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[PACKAGE, f"{PACKAGE}.*"]),
    package_data={PACKAGE: ["py.typed", "importers/gym/layouts.yaml", "workflows/improve/report.html"]},
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{PACKAGE}"]),
        (f"share/{PACKAGE}", ["package.xml"]),
        *((f"share/{PACKAGE}/{folder}", glob(f"{folder}/*.*")) for folder in SHARED_FOLDERS),
    ],
    install_requires=[
        "mcap>=1.1",
        "numpy>=1.21.6",
        "onnx>=1.15",
        "pydantic>=2.7",
        "PyYAML>=5.4",
        "rich>=11",
        "zstandard>=0.15",
    ],
    extras_require={
        # These two overwrite each other, and Jetson has a wheel of its own. The first also runs on the CPU.
        "gpu": ["onnxruntime-gpu>=1.23"],
        "cpu": ["onnxruntime>=1.23"],
        "sim": [
            "mujoco>=3.3",
            "matplotlib>=3.6",
            "pillow",
            "psutil",
            "scipy>=1.8",
            "pycollada",
            "trimesh>=4.6",
            "xacro>=2.1",
        ],
        # Gymnasium's MuJoCo environments import imageio.
        "train": ["torch>=2.4", "gymnasium>=1.1", "imageio", "matplotlib>=3.6", "psutil", "tensorboard"],
        # It has no build for Python 3.10.
        "warp": ['mujoco-warp>=4.2; python_version >= "3.11"'],
        "unitree": ["cyclonedds>=0.10.2,<12"],
        "bags": ["lz4", "rosbags"],
        # The baselines of `bench ppo`, `dqn` and `learner`. They bring torch; the other benchmarks do without.
        "bench": ["psutil", "rsl-rl-lib>=6.1,<7", "stable-baselines3>=2.7,<3"],
        # Community builds of ROS 2 Kilted. Never install them over a sourced ROS.
        "ros": [
            "ros-rclpy[fastrtps]==9.1.2",
            "ros-std-srvs==5.5.1",
            *(f"ros-{name}-msgs==5.5.1" for name in ("diagnostic", "geometry", "nav", "sensor", "std")),
        ],
        "test": [
            *("hypothesis", "psutil", "pytest>=7", "pytest-timeout", "pytest-xdist"),
            # Elsewhere it has no wheel, and its tests skip.
            'cyclonedds; python_version < "3.14" and platform_machine == "x86_64"',
        ],
        "lint": ["import-linter", "mypy", "pre-commit", "ruff", "types-protobuf", "types-psutil", "types-PyYAML"],
    },
    entry_points={
        "console_scripts": [
            f"thrust-rl = {PACKAGE}.cli.main:main",
            f"policy_node = {PACKAGE}.ros.main:policy",
            f"sim_node = {PACKAGE}.ros.main:sim",
            f"unitree_node = {PACKAGE}.ros.main:unitree",
            f"trainer_node = {PACKAGE}.ros.main:trainer",
        ]
    },
    zip_safe=False,
)
