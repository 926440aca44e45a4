# The policy node's parameters, at their defaults. docs/reference.md explains each.
/**:
  ros__parameters:
    policy: ""
    device: auto
    dry_run: false
    autostart: true
    sensor_timeout: 0.1
    cmd_vel_timeout: 0.5
    cmd_vel_stamped: false
    imu_roll: 0.0
    imu_pitch: 0.0
    imu_yaw: 0.0
