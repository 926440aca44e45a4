# The simulator node's parameters, at their defaults. docs/reference.md explains each.
/**:
  ros__parameters:
    robot: ""
    keyframe: ""
    sensor_rate: 500.0
    publish_clock: false
    real_time_factor: 1.0
    duration: 0.0
    viewer: false
    delay: 0.0
    command_timeout: 0.25
    ignore_gains: false
    driver_kp: 50.0
    driver_kd: 1.0
    position_joints: ""
    velocity_joints: ""
    effort_joints: ""
    joint_position_noise: 0.0
    joint_velocity_noise: 0.0
    orientation_noise: 0.0
    angular_velocity_noise: 0.0
    linear_velocity_noise: 0.0
    seed: 0
