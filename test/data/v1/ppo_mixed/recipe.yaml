version: 1
name: slider
algorithm: ppo
environment_options: {}
history: 1
steps: 256
num_envs: 2
seed: 0
device: cpu
threads: 1
metrics: []
bags: [/tmp/v1/aside.mcap]
start: /tmp/v1/aside.onnx
task:
  robot: /tmp/v1/slider.xml
  keyframe: ''
  physics_dt: 0.005
  episode_seconds: 1.0
  policy:
    control_dt: 0.02
    kp: 100
    kd: 4
    observation:
    - {term: joint_position, history_length: 2}
    - {term: joint_velocity}
    action: {scale: 0.25}
  commands:
    forward: [0.0, 0.0]
    sideways: [0.0, 0.0]
    turn: [0.0, 0.0]
    seconds: [3.0, 8.0]
    standing_share: 0.1
    zero_share: 0.25
  feet: []
  rewards:
    hold_pose: {weight: 10, width: 0.3}
  floor_rewards: false
  terminations: {}
  privileged: []
  start: {joint_position: 0.05, joint_velocity: 0.0}
  randomise:
    mass: [1.0, 1.0]
    payload: [0.0, 0.0]
    centre_of_mass: 0.0
    friction: [1.0, 1.0]
    motor_strength: [1.0, 1.0]
    delay: [0.0, 0.0]
    push: 0.0
    push_seconds: [3.0, 8.0]
    noise: {joint_position: 0.0, joint_velocity: 0.0, orientation: 0.0, angular_velocity: 0.0, linear_acceleration: 0.0, linear_velocity: 0.0}
network:
  hidden: [16]
  activation: tanh
  normalise: true
ppo: {rollout_steps: 32, batch_size: 128, learning_rate: 0.01, max_gradient_norm: 1.0, discount: 0.8, schedule: linear, target_kl: 0.02,
  epochs: 4, gae_lambda: 0.95, clip: 0.2, value_weight: 0.5, entropy_weight: 0.0, initial_std: 0.5, scale_rewards: false,
  mirror: false, held_out: 0.0, warm_up_share: 0.1}
from_bags: {max_gap: 0.1, cmd_vel_timeout: 0.5, share: 0.5, held_out: 0.25, max_drift: 1.0, conservative_weight: 0.01, cloning_steps: 1000000}
validation: {times: 2, episodes: 2, test_episodes: 2}
alarms: {kl: 0.15, exploration: 0.05, stall_seconds: 30.0, stall_validations: 8}
