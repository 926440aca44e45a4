"""The standard topics and their message types. Names are relative to the node's namespace.

The launch files import this, so it needs the standard library alone.
"""

JOINT_STATE = "sensor_msgs/msg/JointState"
IMU = "sensor_msgs/msg/Imu"
ODOMETRY = "nav_msgs/msg/Odometry"
TWIST = "geometry_msgs/msg/Twist"
TWIST_STAMPED = "geometry_msgs/msg/TwistStamped"
POSE_STAMPED = "geometry_msgs/msg/PoseStamped"
BOOL = "std_msgs/msg/Bool"
FLOAT64 = "std_msgs/msg/Float64"
JOY = "sensor_msgs/msg/Joy"
FLOAT64_ARRAY = "std_msgs/msg/Float64MultiArray"
FLOAT32_ARRAY = "std_msgs/msg/Float32MultiArray"
STRING = "std_msgs/msg/String"
DIAGNOSTIC_ARRAY = "diagnostic_msgs/msg/DiagnosticArray"

JOINT_STATES_TOPIC = "joint_states"
IMU_TOPIC = "imu/data"
ODOMETRY_TOPIC = "odom"
CMD_VEL_TOPIC = "cmd_vel"
GOAL_TOPIC = "goal"
VALUE_TOPIC = "command/{name}"
JOY_TOPIC = "joy"
EMERGENCY_STOP_TOPIC = "emergency_stop"
SWITCH_TOPIC = "~/switch"
JOINT_COMMANDS_TOPIC = "joint_commands"
JOINT_GAINS_TOPIC = "joint_gains"
TORSO_IMU_TOPIC = "imu/torso"
DRIVER_STATE_TOPIC = "driver/state"
DRIVER_REQUEST_TOPIC = "driver/request"
STEP_TOPIC = "~/step"
ESTIMATE_TOPIC = "~/odom"
MODE_TOPIC = "~/mode"
ACTIVE_POLICY_TOPIC = "~/active_policy"
EVENTS_TOPIC = "~/events"
DIAGNOSTICS_TOPIC = "/diagnostics"

# A driver that must take the robot over says one of these, and then a colon and any reason.
DRIVER_IDLE, DRIVER_TAKING_OVER, DRIVER_READY, DRIVER_BLOCKED = "idle", "taking over", "ready", "blocked"
DRIVER_STARTING = "starting"  # Unlike with `blocked`, nobody has to put anything right.
TAKE_OVER, CANCEL = "take over", "cancel"

# The command interfaces of ros2_control, and the topic of the forward controller for each.
INTERFACES = ("position", "velocity", "effort")
PD_INTERFACES = (*INTERFACES, "kp", "kd")
FORWARD_TOPICS = {interface: f"{interface}_commands" for interface in PD_INTERFACES}

# The topic of each sensor, by the name that contract/signals.py and the bag settings give it.
SENSOR_TOPICS = {"joint_states": JOINT_STATES_TOPIC, "imu": IMU_TOPIC, "odom": ODOMETRY_TOPIC}

OPERATOR_TOPIC_TYPES = {CMD_VEL_TOPIC: TWIST, GOAL_TOPIC: POSE_STAMPED, JOY_TOPIC: JOY, EMERGENCY_STOP_TOPIC: BOOL}
# These lead to and from the robot, so each has a launch argument that remaps it.
ROBOT_TOPIC_TYPES = {
    JOINT_STATES_TOPIC: JOINT_STATE,
    IMU_TOPIC: IMU,
    ODOMETRY_TOPIC: ODOMETRY,
    **OPERATOR_TOPIC_TYPES,
    JOINT_COMMANDS_TOPIC: JOINT_STATE,
    JOINT_GAINS_TOPIC: JOINT_STATE,
    **dict.fromkeys(FORWARD_TOPICS.values(), FLOAT64_ARRAY),
}
TOPIC_TYPES = ROBOT_TOPIC_TYPES | {
    STEP_TOPIC: FLOAT64_ARRAY,
    **dict.fromkeys((MODE_TOPIC, ACTIVE_POLICY_TOPIC, EVENTS_TOPIC), STRING),
    ESTIMATE_TOPIC: ODOMETRY,
    DIAGNOSTICS_TOPIC: DIAGNOSTIC_ARRAY,
}
