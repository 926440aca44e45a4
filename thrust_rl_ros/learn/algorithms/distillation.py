"""Distillation: the student drives, and learns what its teacher would have done there (DAgger; Ross et al., 2011)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from thrust_rl_ros.inference.many_networks import ManyNetworks
from thrust_rl_ros.learn.algorithms.base import Algorithm, Checkpoint, TrainingSetup
from thrust_rl_ros.learn.algorithms.optimiser import Optimiser
from thrust_rl_ros.learn.envs.vec_env import Step
from thrust_rl_ros.learn.metrics.built_in import update_metric
from thrust_rl_ros.learn.metrics.registry import Metric
from thrust_rl_ros.learn.models.base import State, restarted
from thrust_rl_ros.learn.recipe import Recipe
from thrust_rl_ros.learn.seeding import derive_seed, seeded
from thrust_rl_ros.learn.storage.rollout import Rollout, sequence_batches


class Distillation(Algorithm):
    """The teacher runs from its own file, with its own history and memory. Student and teacher may each have any."""

    is_distributed = True

    def __init__(self, setup: TrainingSetup) -> None:
        super().__init__(setup)
        recipe, self._factory, teacher = setup.recipe, setup.factory, setup.factory.teacher
        assert teacher is not None
        self.settings = settings = recipe.distillation
        self._teacher = ManyNetworks(teacher.network, teacher.policy, recipe.num_envs)
        self._everyone = np.arange(recipe.num_envs)
        # A robot's task puts the teacher's frame last. In Gymnasium, it is the newest of the student's.
        end = setup.observation_size if self._factory.is_robot else self._factory.inputs
        self._frame = slice(end - teacher.policy.tables.frame_size, end)
        self.random = seeded(derive_seed(recipe.seed, f"learner {self.group.rank}"))
        self.policy = setup.make_policy(0.01, seeded(derive_seed(recipe.seed, "weights")))
        self.to(self.group.device)
        self.optimiser = Optimiser(self.parameters(), settings.learning_rate, settings.max_gradient_norm, self.group)
        self._labels: list[Tensor] = []
        self.forget_episodes()

    def forget_episodes(self) -> None:
        self._acting: State = None
        self._start: State = None
        self._teacher.reset(self._everyone)

    def act(self, observations: Tensor, progress: float) -> Tensor:
        self._labels.append(self._label(observations))
        outputs, self._acting = self.policy.forward(observations, self._acting)
        if self._factory.actions.discrete:
            return outputs.argmax(-1)
        noise = torch.empty(outputs.shape).normal_(generator=self.random).to(outputs.device)
        return outputs.nan_to_num(0.0, 0.0, 0.0) + self.settings.noise * noise

    def after_step(self, step: Step) -> None:
        self._acting = restarted(self._acting, step.ends)
        self._teacher.reset(np.flatnonzero(step.ends.cpu().numpy()))

    def update(self, rollout: Rollout | None, progress: float) -> dict[str, float]:
        assert rollout is not None
        self.optimiser.learning_rate = self.settings.learning_rate * (1 - progress)
        self.policy.normaliser.update(rollout.observations[rollout.valid], self.group)
        labels, inputs, ends = torch.stack(self._labels), self.policy.inputs_of(rollout.observations), rollout.ends
        compare = functional.cross_entropy if self._factory.actions.discrete else functional.mse_loss
        losses = []
        for _ in range(self.settings.epochs):
            for chosen in sequence_batches(rollout.valid, self.settings.batch_size, self.random):
                start, kept = None if self._start is None else self._start[chosen], rollout.valid[:, chosen]
                outputs, _ = self.policy.model.unroll(inputs[:, chosen], start, ends[:, chosen])
                if self.optimiser.step(loss := compare(outputs[kept], labels[:, chosen][kept])):
                    losses.append(loss.detach())
        self._labels, self._start = [], self._acting
        return {"distillation_loss": float(torch.stack(losses).mean())} if losses else {}

    def _label(self, observations: Tensor) -> Tensor:
        """Return the teacher's actions, as the student's network would give them."""
        actions, is_robot = self._factory.actions, self._factory.is_robot
        outputs = self._teacher.run(observations[:, self._frame].cpu().contiguous().numpy(), self._everyone)
        if actions.discrete:
            is_index = outputs.shape[1] == 1
            chosen = outputs[:, 0] - (0 if is_robot else actions.first) if is_index else outputs.argmax(axis=1)
            return torch.as_tensor(chosen, dtype=torch.int64, device=observations.device)
        if actions.scaled:
            outputs = (outputs - actions.centre) / actions.reach
        return torch.as_tensor(outputs, dtype=torch.float32, device=observations.device)

    def state(self) -> tuple[Checkpoint, Checkpoint]:
        shared, own = super().state()
        teacher = [
            {name: torch.tensor(values) for name, values in (each or {}).items()} for each in self._teacher.states
        ]
        return shared, own | {"memory": None if self._acting is None else self._acting.cpu(), "teacher": teacher}

    def restore(self, shared: Checkpoint, own: Checkpoint | None) -> None:
        super().restore(shared, own)
        if own is not None:
            self._acting = self._start = None if own["memory"] is None else own["memory"].to(self.group.device)
            self._teacher.states = [{name: values.numpy() for name, values in each.items()} for each in own["teacher"]]

    @classmethod
    def metrics(cls, recipe: Recipe) -> list[Metric]:
        meaning = "The squared distance from the teacher's actions, or for discrete ones their cross-entropy."
        return [update_metric("distillation_loss", meaning, "", "lower")]
