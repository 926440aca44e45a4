"""ONNX Runtime sessions that run where they were asked to, or not at all."""

import contextlib
import ctypes
import io
from enum import Enum

import onnxruntime as ort

from thrust_rl_ros.utils.errors import one_line

_CUDA = "CUDAExecutionProvider"
_FATAL_ONLY = 4


class Backend(Enum):
    """The ways to run a network, the CUDA ones from best to worst."""

    CUDA_GRAPH = "CUDA graphs"
    CUDA = "CUDA without a graph"
    CUDA_PARTLY = "CUDA without a graph, some operators on the CPU"
    CPU = "CPU"

    @property
    def device(self) -> str:
        """Where the buffers live."""
        return "cpu" if self is Backend.CPU else "cuda"


class CudaUnavailableError(RuntimeError):
    """No network can run on CUDA in this process."""


def prepare_cuda() -> None:
    """Load the CUDA libraries, or say what is missing."""
    if _CUDA not in ort.get_available_providers():
        raise CudaUnavailableError(
            "this ONNX Runtime has no CUDA support; uninstall onnxruntime and onnxruntime-gpu, then install the latter"
        )
    try:
        status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        raise CudaUnavailableError("no NVIDIA driver is installed (libcuda.so.1 was not found)") from None
    if status != 0:
        raise CudaUnavailableError(f"the NVIDIA driver finds no usable GPU (cuInit gave error {status})")
    if hasattr(ort, "preload_dlls"):
        # It prints what it cannot find. Whether that matters shows when the session opens.
        with contextlib.redirect_stdout(io.StringIO()):
            ort.preload_dlls()


def open_session(model: bytes, backend: Backend) -> ort.InferenceSession:
    """Open a session with one thread that does not spin."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    options.log_severity_level = _FATAL_ONLY  # Errors arrive as exceptions, and are reported once.
    if backend is Backend.CPU:
        return ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=0)

    if backend is not Backend.CUDA_PARTLY:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    # TF32 would move actions by about 1e-3.
    settings = {"use_tf32": "0", "enable_cuda_graph": str(int(backend is Backend.CUDA_GRAPH))}
    session = ort.InferenceSession(model, options, [(_CUDA, settings)], enable_fallback=0)
    _require_provider(session, _CUDA)
    return session


def open_plain_session(model: bytes, device: str = "cpu") -> ort.InferenceSession:
    """Open a session as a user would, on one thread. The benchmarks' baselines run in it."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    provider = _CUDA if device == "cuda" else "CPUExecutionProvider"
    session = ort.InferenceSession(model, options, [provider], enable_fallback=0)
    _require_provider(session, provider)
    return session


def describe_failure(error: Exception) -> str:
    """Return ONNX Runtime's reason without its error code."""
    return one_line(error).split(" : ", 3)[-1]


def _require_provider(session: ort.InferenceSession, provider: str) -> None:
    """ONNX Runtime opens a CPU session without raising when CUDA's libraries do not load."""
    if session.get_providers()[0] != provider:
        raise CudaUnavailableError(
            f"ONNX Runtime {ort.__version__} could not load its CUDA provider and chose the CPU; install the "
            "CUDA and cuDNN that it was built for, as with: pip install 'onnxruntime-gpu[cuda,cudnn]'"
        )
