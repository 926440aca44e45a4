# Balances models/cart_pole.xml from its two encoders. It made models/cart_pole_balance.onnx.
version: 1
algorithm: dqn
steps: 300000
num_envs: 32
network: {hidden: [128, 128], activation: relu}
dqn:
  rollout_steps: 8
  updates: 16
  batch_size: 256
  learning_rate: 1e-3
  schedule: linear
  n_step: 3
  capacity: 300000
  max_gradient_norm: 10
validation: {episodes: 64, test_episodes: 256}

task:
  robot: cart_pole.xml
  episode_seconds: 10
  policy:
    control_dt: 0.02
    default_position: 0
    kp: 0
    kd: 0
    damping_kd: [5, 0]
    limits: {velocity: [6, 30]}
    observation:
      - {term: joint_position}
      - {term: joint_velocity}
      # These are still on their way to the motor when there is a delay.
      - {term: last_action, history_length: 2}
    action:
      mode: effort
      scale: 10
      table: [[-1], [-0.3], [0], [0.3], [1]]
  rewards:
    alive: 2
    upright: {term: hold_pose, joints: [hinge], width: 0.2, weight: 1}
    centred: {term: hold_pose, joints: [slider], width: 0.6, weight: 2}
    effort: -0.003
  terminations:
    fallen: {term: strayed, joints: [hinge], distance: 0.5}
    off_the_rail: {term: strayed, joints: [slider], distance: 1.4}
  start: {joint_position: 0.1, joint_velocity: 0.2}
  randomise:
    mass: [0.8, 1.2]
    motor_strength: [0.8, 1.2]
    delay: [0, 0.03]
    push: 0.4
    push_seconds: [1, 4]
    noise: {joint_position: 0.002, joint_velocity: 0.02}
