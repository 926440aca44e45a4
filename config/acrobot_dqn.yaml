# Gymnasium's Acrobot with Double DQN and prioritised replay.
version: 1
algorithm: dqn
environment: Acrobot-v1
steps: 120000
num_envs: 8
network: {hidden: [128, 128], activation: relu}
dqn:
  rollout_steps: 16
  updates: 24
  batch_size: 128
  learning_rate: 1e-3
  schedule: linear
  n_step: 3
  huber_delta: 20
  final_epsilon: 0.02
  # Actions that change at every step hardly ever swing the arm up.
  hold_steps: 6
  prioritised: true
  max_gradient_norm: 10
validation: {times: 12, episodes: 50}
