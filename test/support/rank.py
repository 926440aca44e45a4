"""One of several processes under torchrun. It trains, and saves what it ends with and which files it wrote."""

import os
import sys
from pathlib import Path

import torch

from support.training import run_trainer, short

folder, stop_at = Path(sys.argv[1]), int(sys.argv[2])
rank, written = os.environ["RANK"], []


def note_writes(event, arguments):
    if event == "open" and str(folder / "run") in str(arguments[0]) and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        written.append(str(arguments[0]))


sys.addaudithook(note_writes)
# Only rank 1 is asked to stop. A batch of 247 makes the ranks differ in their number of minibatches.
trainer = run_trainer(
    short("cartpole_ppo", "steps=4096", "ppo.batch_size=247"), folder / "run", stop_at if rank == "1" else None
)
result = {"learner": trainer.run.learner.state()[0], "seen": trainer.run.environments.observations}
torch.save(result | {"written": written, "steps": trainer.run.progress.steps}, folder / f"rank{rank}.pt")
assert not any("gloo" in name.read_text() for name in Path("/proc/self/task").glob("*/comm"))
