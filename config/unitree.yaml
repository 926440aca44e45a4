# The unitree node's parameters, at their defaults.
/**:
  ros__parameters:
    # The model: go2, go2w, b2, h1, h1_2 or g1.
    driver: ""
    # The network interface that a Unitree robot is plugged into.
    interface: ""
    # The DDS domain of a Unitree robot; by default 0, and 1 on lo. Range: -1 to 230.
    robot_domain: -1
    # Listen, and send nothing to the robot.
    dry_run: false
    # Publish a Unitree robot's remote on joy. Unset it for another gamepad.
    remote: true
    # About the most states to publish in a second. Range: 50 to 2,000.
    state_rate: 500.0
    # Without a state for this long, the link is lost (s). Range: above 0, at most 10.
    sensor_timeout: 0.1
    # Without a command for this long, it damps (s). Range: above 0, at most 10.
    command_timeout: 0.25
    # The charge below which a Unitree robot does not start (%). Range: 0 to 100.
    least_battery: 20
    # The SCHED_FIFO priority of the loop; 0 for none, -1 for 40 if allowed. Range: -1 to 99.
    realtime_priority: -1
