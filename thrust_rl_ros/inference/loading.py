"""Loads a policy onto a device, and proves it there before it may command anything."""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from thrust_rl_ros.contract.evidence import RobotFacts, SimulationRecord
from thrust_rl_ros.contract.joint_union import Described, with_joints_of
from thrust_rl_ros.contract.network import CompiledPolicy
from thrust_rl_ros.contract.policy_file import PolicyFile, read_policy
from thrust_rl_ros.contract.policy_set import MAIN_POLICY, PolicySet, alone, read_policy_set
from thrust_rl_ros.inference.policy_runner import PolicyRunner
from thrust_rl_ros.inference.reference import as_arguments, replay_reference
from thrust_rl_ros.inference.session import Backend, CudaUnavailableError, prepare_cuda
from thrust_rl_ros.utils.errors import InputError, did_you_mean, error_context

DEVICES = ("auto", "cuda", "cpu")
_TIMED_STEPS = 7
_LONGEST_PAUSE = 0.05
_SHARE_OF_PERIOD = 0.5


@dataclass(frozen=True)
class LoadedPolicy:
    """A policy file whose runner has reproduced its reference sequence.

    `digest` identifies the file in recordings. `warning` says why it is not on the best backend, if so.
    """

    runner: PolicyRunner
    path: Path
    digest: str
    warning: str
    simulation: SimulationRecord | None

    @property
    def robot(self) -> RobotFacts | None:
        """What its file knows of the robot."""
        return self.simulation.robot if self.simulation else None


class LoadedSet(NamedTuple):
    """A policy set, and each of its policies by name."""

    listing: PolicySet
    policies: dict[str, LoadedPolicy]

    @classmethod
    def of(cls, policy: LoadedPolicy) -> "LoadedSet":
        """Return the set of one policy."""
        return cls(alone(policy.path), {MAIN_POLICY: policy})

    @property
    def first(self) -> LoadedPolicy:
        """The policy that `run` starts."""
        return next(iter(self.policies.values()))

    @property
    def whole(self) -> Described:
        """The first policy's contract, with the joints of all."""
        every = [Described(policy.runner.spec, policy.simulation) for policy in self.policies.values()]
        return with_joints_of(every[0], every)


def load_policies(path: Path, device: str) -> LoadedSet:
    """Load every policy of a set, or a policy file as a set of one."""
    listing, policies = read_policy_set(path), {}
    for name in listing.entries:
        with listing.blaming(name):
            policies[name] = load_policy(listing.file_of(name), device)
    return LoadedSet(listing, policies)


def load_policy(path: Path, device: str, beside_another: bool = False) -> LoadedPolicy:
    """Load a policy file. "cuda" fails where "auto" falls back to the CPU with a warning.

    `beside_another` is for loading while another thread runs a policy, whose copies would spoil a graph's capture.
    """
    if (device := str(device).lower()) not in DEVICES:
        raise InputError(f"unknown device '{device}'. {did_you_mean(device, DEVICES)}")
    file = read_policy(path)
    simulation = file.evidence.simulation
    with error_context(path):
        policy = CompiledPolicy(file.network, file.spec)
        # The CPU goes first on every device, so that a bad file is never blamed on the GPU.
        on_cpu = _proven(file, policy, Backend.CPU)
    if device == "cpu":
        return LoadedPolicy(on_cpu, path, file.digest, "", simulation)
    try:
        on_gpu, warning = _best_on_cuda(file, policy, beside_another)
        if device == "auto":
            _require_speed(on_gpu, on_cpu, file)
    except CudaUnavailableError as error:
        if device == "cuda":
            raise InputError(f"device 'cuda' cannot be used: {error}. Fix that, or choose device 'cpu'.") from None
        warning = f"running on the CPU: {error}. Choose device 'cpu' to accept this."
        return LoadedPolicy(on_cpu, path, file.digest, warning, simulation)
    return LoadedPolicy(on_gpu, path, file.digest, warning, simulation)


def _proven(file: PolicyFile, policy: CompiledPolicy, backend: Backend) -> PolicyRunner:
    runner = PolicyRunner(file.network, policy, backend)
    replay_reference(runner, file.reference)
    return runner


def _best_on_cuda(file: PolicyFile, policy: CompiledPolicy, beside_another: bool) -> tuple[PolicyRunner, str]:
    prepare_cuda()
    failure = "a graph cannot be captured during a swap" if beside_another else ""
    for backend in (Backend.CUDA_GRAPH, Backend.CUDA, Backend.CUDA_PARTLY)[beside_another:]:
        try:
            return _proven(file, policy, backend), failure and f"running on {backend.value}, because {failure}."
        except InputError as error:
            # The advice that ends the message is for a bad file, which the CPU has ruled out.
            failure = str(error).rsplit(". ", 1)[0]
    raise CudaUnavailableError(failure)


def _require_speed(on_gpu: PolicyRunner, on_cpu: PolicyRunner, file: PolicyFile) -> None:
    allowed = _SHARE_OF_PERIOD * file.spec.control_dt
    taken = _paced_step_time(on_gpu, file)
    if taken > allowed and taken > _paced_step_time(on_cpu, file):
        raise CudaUnavailableError(f"a step on CUDA takes {taken * 1e3:.2f} ms, over half of the control period")


def _paced_step_time(runner: PolicyRunner, file: PolicyFile) -> float:
    """Time steps at the control period: after a pause, caches are cold and clocks are low."""
    state, command = as_arguments(file.reference[0].inputs)
    durations = []
    for _ in range(_TIMED_STEPS):
        time.sleep(min(file.spec.control_dt, _LONGEST_PAUSE))
        start = time.perf_counter()
        runner.apply(runner.infer(state, command), state)
        durations.append(time.perf_counter() - start)
    runner.reset()
    return statistics.median(durations)
