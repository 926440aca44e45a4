# Gymnasium's CartPole with PPO.
version: 1
algorithm: ppo
environment: CartPole-v1
steps: 100000
num_envs: 16
ppo:
  rollout_steps: 32
  batch_size: 256
  epochs: 10
  learning_rate: 1e-3
  discount: 0.98
  gae_lambda: 0.8
  scale_rewards: true
