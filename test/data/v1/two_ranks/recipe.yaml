version: 1
name: cartpole_ppo
algorithm: ppo
environment: CartPole-v1
environment_options: {}
history: 2
steps: 4096
num_envs: 16
seed: 0
device: cpu
threads: 1
metrics: []
bags: []
network:
  hidden: [16]
  activation: tanh
  normalise: true
ppo: {rollout_steps: 32, batch_size: 247, learning_rate: 0.001, max_gradient_norm: 1.0, discount: 0.98, schedule: linear,
  target_kl: 0.02, epochs: 2, gae_lambda: 0.8, clip: 0.2, value_weight: 0.5, entropy_weight: 0.0, initial_std: 1.0, scale_rewards: true,
  mirror: false, held_out: 0.0, warm_up_share: 0.1}
validation: {times: 2, episodes: 3, test_episodes: 3}
alarms: {kl: 0.15, exploration: 0.05, stall_seconds: 30.0, stall_validations: 8}
