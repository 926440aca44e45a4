# The sim node's parameters, at their defaults.
/**:
  ros__parameters:
    # The MJCF, URDF or xacro file.
    robot: ""
    # A policy file or a set, for its default pose and its gains.
    policy: ""
    # The keyframe to start in; by default home, start or the first.
    keyframe: ""
    # How often the sensors are published (Hz). Range: 1 to 500.
    sensor_rate: 500.0
    # Publish /clock, and stamp with simulated time.
    publish_clock: false
    # Slow motion; needs publish_clock. Range: 0.01 to 1.
    real_time_factor: 1.0
    # Exit this long after the first command (s); 0 for never. Range: at least 0.
    duration: 0.0
    # Open MuJoCo's viewer.
    viewer: false
    # How long a command takes to reach the motors (s). Range: 0 to 1.
    delay: 0.0
    # Without a command for this long, the driver only damps (s); 0 for never. Range: at least 0.
    command_timeout: 0.25
    # Act as a driver that has gains of its own.
    ignore_gains: false
    # The kp of such a driver, and of a position controller; -1 for the policy's, or 50. Range: at least -1.
    driver_kp: -1.0
    # Their kd, and that of a velocity controller; -1 for the policy's, or 1. Range: at least -1.
    driver_kd: -1.0
    # The robot's interface: a Unitree model such as go2. By default the lists of joints decide.
    driver: ""
    # The DDS domain of a Unitree robot; by default 0, and 1 on lo. Range: -1 to 230.
    robot_domain: -1
    # The joints of a forward position controller, in its order.
    position_joints: ""
    # The joints of a forward velocity controller, in its order.
    velocity_joints: ""
    # The joints of a forward effort controller, in its order.
    effort_joints: ""
    # The joints of five forward controllers, for position, velocity, effort, kp and kd.
    pd_joints: ""
    # Standard deviation of the noise on joint positions (rad). Range: 0 to 10.
    joint_position_noise: 0.0
    # Standard deviation of the noise on joint velocities (rad/s). Range: 0 to 10.
    joint_velocity_noise: 0.0
    # Standard deviation of the noise on the orientation (rad). Range: 0 to 10.
    orientation_noise: 0.0
    # Standard deviation of the noise on the gyro (rad/s). Range: 0 to 10.
    angular_velocity_noise: 0.0
    # Standard deviation of the noise on the odometry's velocity (m/s). Range: 0 to 10.
    linear_velocity_noise: 0.0
    # Seed of the noise. Range: at least 0.
    seed: 0
