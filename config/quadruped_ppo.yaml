# A trot for models/quadruped.xml, from joint encoders and an IMU.
version: 1
algorithm: ppo
steps: 4000000
num_envs: 256
threads: 2
network: {hidden: [128, 128], activation: elu}
ppo:
  rollout_steps: 24
  batch_size: 512
  epochs: 3
  learning_rate: 8e-4
  schedule: linear
  discount: 0.97
  gae_lambda: 0.85
  clip: 0.15
  initial_std: 0.6
  mirror: true
validation: {times: 6, episodes: 128, test_episodes: 1024}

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
  rewards:
    track_linear_velocity: {weight: 2, width: 0.5}
    track_linear_velocity_finely: {term: track_linear_velocity, weight: 1.5, width: 0.18}
    track_turn_rate: {weight: 1.5, width: 0.5}
    track_turn_rate_finely: {term: track_turn_rate, weight: 0.5, width: 0.2}
    alive: 2
    gait_contact: 1.25
    gait_height: {weight: 1.25, height: 0.08, width: 0.06}
    vertical_speed: -1
    roll_pitch_rate: -0.03
    tilt: -5
    height_error: {weight: -30, height: 0.29}
    hips: {term: joint_deviation, weight: -0.5, joints: [front_left_hip, front_right_hip, rear_left_hip, rear_right_hip]}
    joint_deviation: -0.1
    joint_limit: -5
    action_change: -0.06  # With less, or with less noise on the joints' speeds, it buzzes when it stands.
    effort: -2e-4
    standing_motion: -0.02
    foot_slip: -0.1
    collision: -1
  floor_rewards: true
  terminations:
    tilted: {angle: 1.0}
    too_low: {height: 0.13}
  privileged: [linear_velocity, angular_velocity, base_height, foot_contact, foot_height, dynamics]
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
    noise: {joint_position: 0.01, joint_velocity: 1.0, orientation: 0.02, angular_velocity: 0.1}
