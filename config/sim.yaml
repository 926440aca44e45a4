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
    joint_position_noise: 0.0
    joint_velocity_noise: 0.0
    orientation_noise: 0.0
    angular_velocity_noise: 0.0
    linear_velocity_noise: 0.0
    seed: 0
