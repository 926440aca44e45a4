"""The policy files of a run. With a start, policy.onnx is that start until the new policy has proved better."""

from thrust_rl_ros.contract.evidence import Evidence
from thrust_rl_ros.contract.policy_file import with_evidence
from thrust_rl_ros.learn.envs.factory import EnvFactory
from thrust_rl_ros.learn.models.onnx_export import export_policy
from thrust_rl_ros.learn.runner.run_folder import RunFolder
from thrust_rl_ros.learn.runner.training_state import TrainingState
from thrust_rl_ros.utils.files import write_atomically

# Of the final episodes, which have the recipe's pushes and randomisation.
_MOST_EARLY_ENDS = 0.1
_FEWEST_EPISODES = 20


def export_run(run: TrainingState, factory: EnvFactory, folder: RunFolder) -> None:
    """Write policy.onnx and, for a new policy that has not beaten its start, candidate.onnx."""
    progress, start = run.progress, run.start
    ends = progress.test_terminated if run.recipe.validation.test_episodes >= _FEWEST_EPISODES else None
    has_passed = ends is not None and ends <= _MOST_EARLY_ENDS
    if start is None or (progress.finished and not progress.is_no_better):
        write_atomically(folder.policy, _policy_file(run, factory, has_passed))
        folder.candidate.unlink(missing_ok=True)
        return
    if progress.best_step:
        write_atomically(folder.candidate, _policy_file(run, factory, has_passed=False))
    write_atomically(folder.policy, start.file)


def is_exported(run: TrainingState, folder: RunFolder) -> bool:
    """Return whether a finished run has written its files. A check's record in them is not to be lost."""
    if not folder.policy.exists():
        return False
    return folder.candidate.exists() == run.progress.is_no_better


def _policy_file(run: TrainingState, factory: EnvFactory, has_passed: bool) -> bytes:
    spec = run.safeguards.spec
    data = export_policy(run.best, factory.under(spec))
    if factory.describe_robot is None:
        return data
    record = factory.describe_robot(spec).model_copy(update={"outcome": "passed" if has_passed else "untried"})
    return with_evidence(data, Evidence(simulation=record))
