# Brings the tool of models/arm.xml to a goal, from its four encoders.
version: 2
algorithm: ppo
steps: 2000000
num_envs: 128
network: {hidden: [64, 64], activation: elu}
ppo: {rollout_steps: 24, batch_size: 768, epochs: 4, learning_rate: 1e-3, discount: 0.9, initial_std: 0.4}
validation: {times: 5, episodes: 64, test_episodes: 256}

task:
  robot: arm.xml
  physics_dt: 0.01
  episode_seconds: 8
  policy:
    control_dt: 0.02
    kp: {.*: 60, wrist: 20}
    kd: {.*: 4, wrist: 1}
    observation:
      - {term: command, params: {values: [x, y, z]}}
      - joint_position
      - {term: joint_velocity, scale: 0.1}
      - last_action
    action: {scale: 0.5, low_pass: 0.1}
    limits: {velocity: 12}
  commands:
    goal: {site: tool, x: [0.25, 0.45], y: [-0.25, 0.25], z: [0.1, 0.4]}
    seconds: [2, 3]
  rewards:
    goal_distance: -20
    reach: {weight: 3, width: 0.08}
    reach_finely: {term: reach, weight: 3, width: 0.02}
    joint_speed: -0.05
    action_change: -0.2
    joint_limit: -5
  privileged: [site_position]
  start: {joint_position: 0.3}
  randomise:
    mass: [0.9, 1.1]
    kp: [0.9, 1.1]
    kd: [0.8, 1.2]
    encoder_zero: 0.005
    delay: [0, 0.02]
    noise: {joint_position: 0.002, joint_velocity: 0.05}
