"""Runs a job through a cluster's JSON API, and fails unless it ends well.

Usage: SINTER_URL=http://localhost:7451 SINTER_TOKEN=... python run_job.py TABLE
"""

import os
import sys
import uuid
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry


def run_job(url: str, token: str, table: str, options: dict[str, Any]) -> Any:
    """Call it from an Airflow task or a Dagster op."""
    http = requests.Session()
    http.headers["Authorization"] = f"Bearer {token}"
    # It outlasts a change of leader. The job's id makes the POST safe to repeat.
    retry = Retry(total=8, backoff_factor=1, status_forcelist=[503], allowed_methods=None)
    http.mount(url, HTTPAdapter(max_retries=retry))

    request = {"table": table, "job-id": str(uuid.uuid4()), **options}
    job = http.post(f"{url}/api/v1/jobs", json=request, timeout=60).json()
    while "job" in job and job["ended_at"] is None:
        job = http.get(f"{url}/api/v1/jobs/{job['job']}?wait=30s", timeout=60).json()
    if not job.get("result") or job["given_up"]:
        raise RuntimeError(job["error"] or job["given_up"] or job["state"])
    return job["result"]


if __name__ == "__main__":
    url, token = os.environ["SINTER_URL"], os.environ.get("SINTER_TOKEN", "")
    print(run_job(url, token, sys.argv[1], {"target-size": "256MB"})["outcome"])
