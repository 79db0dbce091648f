"""A client for berth, the GPU job scheduler, on the standard library alone.

    job = berth.Client().submit("python train.py", gpu="H100:8", time="12h")
    job.wait().check()

Read client.py first.
"""

from .client import Client
from .errors import BerthError, JobFailed, Refused, Unreachable
from .job import Job, Output, Status

__all__ = ["BerthError", "Client", "Job", "JobFailed", "Output", "Refused", "Status", "Unreachable"]
