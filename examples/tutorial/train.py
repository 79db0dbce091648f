"""Fits a line, and carries on from its checkpoint whenever it is started again."""

import os
import signal
import sys
import time
from pathlib import Path
from types import FrameType

import torch

STEPS = 100
CHECKPOINT = Path("ckpt/last.pt")

stopping = False


def stop(_signal: int, _frame: FrameType | None) -> None:
    global stopping
    stopping = True


def save(model: torch.nn.Module, step: int) -> None:
    """Renames a finished file, so that a kill never leaves half a checkpoint."""
    CHECKPOINT.parent.mkdir(exist_ok=True)
    unfinished = CHECKPOINT.with_suffix(".tmp")
    torch.save({"model": model.state_dict(), "step": step}, unfinished)
    unfinished.replace(CHECKPOINT)


def load(model: torch.nn.Module) -> int:
    """Returns the first step that has yet to be taken."""
    if not CHECKPOINT.exists():
        return 0
    saved = torch.load(CHECKPOINT, map_location="cpu")
    model.load_state_dict(saved["model"])
    return int(saved["step"])


def main() -> None:
    signal.signal(signal.SIGTERM, stop)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torch.nn.Linear(8, 1).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=float(os.environ.get("LR", "0.05")))
    first = load(model)
    print(f"starting at step {first}")

    for step in range(first, STEPS):
        if stopping:
            save(model, step)
            sys.exit(f"saved at step {step}")
        inputs = torch.randn(64, 8, device=device)
        loss = torch.nn.functional.mse_loss(model(inputs), inputs.sum(dim=1, keepdim=True))
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        if step % 20 == 0:
            print(f"step {step}: loss {loss.item():.4f}")
            save(model, step + 1)
        time.sleep(0.1)  # a real step takes a while

    save(model, STEPS)
    print("done")


if __name__ == "__main__":
    main()
