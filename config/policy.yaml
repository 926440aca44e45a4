# The policy node's parameters, at their defaults.
/**:
  ros__parameters:
    # The policy file, or a set of them in YAML. Setting it later swaps the policy.
    policy: ""
    # Where the network runs. Range: auto, cuda or cpu.
    device: "auto"
    # Run the policy unasked, record everything, and command nothing.
    dry_run: false
    # Configure and activate at start-up, without a lifecycle manager.
    autostart: true
    # The mode to enter unasked after activation. Range: passive, stand or run.
    start_mode: "passive"
    # How long a sensor message stays fresh (s). Range: above 0, at most 10.
    sensor_timeout: 0.1
    # How long a sensor that should change may stay the same (s). Range: above 0, at most 10.
    frozen_timeout: 0.2
    # With use_sim_time: how long /clock may stand still (s). Range: above 0, at most 10.
    clock_timeout: 0.5
    # How long the node may hang before the watchdog stops the robot (s); 0 for none. Range: 0 to 10.
    watchdog_timeout: 0.08
    # After this long the command is at rest (s); 0 for never. Range: at least 0.
    cmd_vel_timeout: 0.5
    # Take TwistStamped on cmd_vel, in place of Twist.
    cmd_vel_stamped: false
    # The name of the robot's base, in whose frame a goal must be.
    goal_frame: "base_link"
    # How long emergency_stop may be silent (s); 0 if it need not be heard. Range: 0 to 10.
    emergency_stop_timeout: 0.0
    # The source of the base's velocity; auto takes the legs if nothing comes on odom. Range: auto, topic or legs.
    odometry: "auto"
    # The IMU's roll in the body frame, as in URDF (rad). Range: -6.28319 to 6.28319.
    imu_roll: 0.0
    # The IMU's pitch in the body frame, as in URDF (rad). Range: -6.28319 to 6.28319.
    imu_pitch: 0.0
    # The IMU's yaw in the body frame, as in URDF (rad). Range: -6.28319 to 6.28319.
    imu_yaw: 0.0
    # How far a joint may pass its position limit (rad or m). Range: -1 to 1.
    position_margin: 0.1
    # Names of the guards to switch off.
    guards_off: ""
    # How long the blend into the policy, and any change of gains, takes (s). Range: above 0, at most 10.
    blend_seconds: 0.1
    # How long the move to a pose takes (s). Range: above 0, at most 10.
    pose_seconds: 1.5
    # How long the policy runs at zero command before stand or lie takes over (s). Range: 0 to 10.
    settle_seconds: 1.0
    # How long the blend from one policy to the next takes (s). Range: above 0, at most 10.
    swap_seconds: 0.3
    # The robot's interface: a Unitree model such as go2. By default the lists of joints decide.
    driver: ""
    # The joints of a forward position controller, in its order.
    position_joints: ""
    # The joints of a forward velocity controller, in its order.
    velocity_joints: ""
    # The joints of a forward effort controller, in its order.
    effort_joints: ""
    # The joints of five forward controllers, for position, velocity, effort, kp and kd.
    pd_joints: ""
    # The kp of those effort_joints or pd_joints that the policy lacks. Range: at least 0.
    hold_kp: 0.0
    # Their kd. Range: at least 0.
    hold_kd: 0.0
    # The node of ros2_control, to ask whether it clamps.
    controller_manager: "controller_manager"
    # Take requests from the buttons on joy, and the command from its sticks.
    gamepad: false
    # After this long without joy, the dead-man switch counts as released (s). Range: above 0, at most 10.
    gamepad_timeout: 0.5
    # The button that asks for stand; -1 for none. Range: -1 to 255.
    button_stand: 3
    # The button that asks for run; -1 for none. Range: -1 to 255.
    button_run: 0
    # The button that asks for lie; -1 for none. Range: -1 to 255.
    button_lie: 2
    # The button of the emergency stop; -1 for none. Range: -1 to 255.
    button_stop: 1
    # The button that clears a fault; -1 for none. Range: -1 to 255.
    button_clear: 4
    # The button that must be held; -1 for none. Range: -1 to 255.
    button_deadman: 9
    # What releasing it does: stop is an emergency stop, and halt zeroes the command. Range: stop or halt.
    deadman_action: "stop"
    # The stick's axis that gives the forward speed; -1 for none. Range: -1 to 255.
    axis_forward: 1
    # The stick's axis that gives the sideways speed; -1 for none. Range: -1 to 255.
    axis_left: 0
    # The stick's axis that gives the yaw rate; -1 for none. Range: -1 to 255.
    axis_turn: 2
    # The stick's axis that gives the height; -1 for none. Range: -1 to 255.
    axis_height: 3
    # The share of a stick's travel that asks for nothing. Range: 0 to 0.9.
    dead_zone: 0.1
    # How fast the sticks change a speed (m/s^2). A yaw rate changes twice as fast. Range: above 0, at most 100.
    acceleration: 1.5
    # Where a fault is kept until it is cleared; by default $ROS_HOME/faults.
    fault_folder: ""
    # The folder for black boxes; by default $ROS_HOME/black_box.
    black_box: ""
    # A bag for the whole run: a new folder, or a new .mcap file.
    record: ""
    # Standard deviation of noise on the raw action. Range: 0 to 10.
    exploration_std: 0.0
    # With an action table: the share of random rows. Range: 0 to 1.
    exploration_epsilon: 0.0
    # The SCHED_FIFO priority of the loop; 0 for none, -1 for 40 if allowed. Range: -1 to 99.
    realtime_priority: -1
    # The CPUs to run on, as in 2,4-6; empty for any.
    cpus: ""
    # Keep the node's memory from being paged out.
    lock_memory: false
