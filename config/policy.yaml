# The policy node's parameters, at their defaults. docs/reference.md explains each.
/**:
  ros__parameters:
    policy: ""
    device: auto
    dry_run: false
    autostart: true
    start_mode: passive
    sensor_timeout: 0.1
    frozen_timeout: 0.2
    clock_timeout: 0.5
    cmd_vel_timeout: 0.5
    cmd_vel_stamped: false
    imu_roll: 0.0
    imu_pitch: 0.0
    imu_yaw: 0.0
    position_margin: 0.1
    guards_off: ""
    blend_seconds: 0.1
    pose_seconds: 1.5
    settle_seconds: 1.0
    swap_seconds: 0.3
    position_joints: ""
    velocity_joints: ""
    effort_joints: ""
    gamepad: false
    gamepad_timeout: 0.5
    button_stand: 3
    button_run: 0
    button_lie: 2
    button_stop: 1
    button_clear: 6
    button_deadman: 9
    deadman_action: stop
    black_box: ""
    record: ""
    exploration_std: 0.0
    exploration_epsilon: 0.0
