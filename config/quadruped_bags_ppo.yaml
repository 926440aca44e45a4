# Improves a quadruped_ppo policy from its recordings. Give bags= and start=; see docs/train-on-bags.md.
# The rewards and the critic need only joint states, an IMU and odometry.
version: 1
algorithm: ppo
steps: 250000
num_envs: 64
threads: 2
network: {hidden: [128, 128], activation: elu}
ppo:
  # Minutes of data make a rough critic, so advantages are measured returns over a short horizon.
  rollout_steps: 96
  discount: 0.93
  gae_lambda: 1
  batch_size: 1536
  epochs: 3
  learning_rate: 5e-4
  initial_std: 0.3
  mirror: true
from_bags: {share: 1, max_drift: 0.3}
validation: {times: 2, episodes: 64, test_episodes: 128}

task:
  robot: quadruped.xml
  physics_dt: 0.01
  policy:
    control_dt: 0.02
    kp: 25
    kd: 0.6
    observation:
      - {term: angular_velocity, scale: 0.25, history_length: 3}
      - {term: projected_gravity, history_length: 3}
      - {term: command}
      - {term: joint_position, history_length: 3}
      - {term: joint_velocity, scale: 0.05, history_length: 3}
      - {term: last_action, history_length: 3}
      - {term: gait_phase, params: {period: 0.4, standing_below: 0.05}}
    action: {scale: 0.25}
    limits: {velocity: 30, target_rate: 100, action: 12, tilt: 1.0}
    stand: {position: [0, 0.8, -1.6, 0, 0.8, -1.6, 0, 0.8, -1.6, 0, 0.8, -1.6], kp: 50, kd: 1.5}
    lie: {position: [0, 1.35, -2.7, 0, 1.35, -2.7, 0, 1.35, -2.7, 0, 1.35, -2.7], kp: 50, kd: 1.5}
    damping_kd: 2
  commands: {forward: [-0.65, 1.15], sideways: [-0.55, 0.55], turn: [-1.25, 1.25], seconds: [2, 6], zero_share: 0.2}
  feet: [front_left_foot, front_right_foot, rear_left_foot, rear_right_foot]
  gait: {offsets: [0, 0.5, 0.5, 0]}
  # The cap on drift keeps the gait, so the rewards are mostly those of tracking.
  rewards:
    track_linear_velocity: {weight: 3, width: 0.5}
    track_linear_velocity_finely: {term: track_linear_velocity, weight: 3, width: 0.2}
    track_turn_rate: {weight: 1.5, width: 0.4}
    alive: 2
    tilt: -5
    joint_deviation: -0.1
    joint_limit: -5
    action_change: -0.01
  floor_rewards: true
  terminations:
    tilted: {angle: 1.0}
  privileged: [linear_velocity]
  start: {joint_position: 0.15, joint_velocity: 0.5}
  randomise:
    mass: [0.85, 1.15]
    payload: [-1.5, 2]
    centre_of_mass: 0.02
    friction: [0.4, 1.25]
    motor_strength: [0.85, 1.15]
    delay: [0, 0.03]
    push: 0.6
    push_seconds: [3, 8]
    noise: {joint_position: 0.01, joint_velocity: 0.5, orientation: 0.02, angular_velocity: 0.1}
