version: 1
name: cartpole_dqn
algorithm: dqn
environment: CartPole-v1
environment_options: {}
history: 1
steps: 128
num_envs: 2
seed: 0
device: cpu
threads: 1
metrics: []
bags: []
network:
  hidden: [4]
  activation: relu
  normalise: true
dqn: {rollout_steps: 16, batch_size: 128, learning_rate: 0.001, max_gradient_norm: 10.0, discount: 0.99, schedule: linear,
  updates: 8, capacity: 64, warm_up: 16, double: true, n_step: 5, huber_delta: 50.0, target_period: 5, final_epsilon: 0.05,
  exploration_share: 0.2, hold_steps: 1.0, prioritised: true, priority_exponent: 0.6, weight_exponent: 0.4}
validation: {times: 2, episodes: 3, test_episodes: 3}
alarms: {kl: 0.15, exploration: 0.05, stall_seconds: 30.0, stall_validations: 8}
