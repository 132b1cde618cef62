"""Checks a memory plan against the first GPU, which nothing else may be using.

    python3 scripts/check_plan.py build/bin/baleen MODEL [serve's flags]

It serves MODEL with dummy weights, and sends a prompt of the whole advertised context while every other seat
is decoding. nvidia-smi reads the device's memory from before the start to the end. The exit status is 0 if
the peak is at most the plan and within 2% of it.
"""

import json
import re
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO, Any

MIB = 1 << 20
SMI = ["nvidia-smi", "--id=0", "--format=csv,noheader,nounits"]
TOLERANCE = 0.02
PROMPTS_IN_A_REQUEST = 256


def read_gpu(field: str) -> int:
    return int(subprocess.check_output([*SMI, f"--query-gpu={field}"])) * MIB


@contextmanager
def output_of(command: list[str]) -> Iterator[IO[str]]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout
        finally:
            process.terminate()


def await_address(log: IO[str]) -> str:
    text = ""
    for line in log:
        text += line
        if "startup complete" in line:
            return str(re.findall(r"Serving .* at (http://\S+)", text)[0])
    sys.exit(text)


def fetch(url: str, body: dict[str, Any] | None = None) -> str:
    data = json.dumps(body).encode() if body else None
    with urllib.request.urlopen(
        urllib.request.Request(url, data, {"Content-Type": "application/json"})
    ) as reply:
        return str(reply.read().decode())


def running(url: str) -> int:
    counts = re.findall(r"^vllm:num_requests_running\S* (\S+)", fetch(f"{url}/metrics"), re.MULTILINE)
    return round(sum(map(float, counts)))


def fill(url: str, plan: dict[str, Any]) -> int:
    """Returns the most requests that ran at once."""
    context, seats = plan["max_model_len"], plan["max_num_seqs"]
    others = seats * plan["layout"]["groups"] - 1
    prompt_steps = context // (plan["max_num_batched_tokens"] - seats + 1)
    batch = {"max_tokens": min(prompt_steps + 256, context - 2), "top_p": 0.9, "repetition_penalty": 1.1}
    longest = {"prompt": [2 + i % 251 for i in range(context - 1)], "max_tokens": 1}

    def complete(body: dict[str, Any]) -> Any:
        return json.loads(fetch(f"{url}/v1/completions", {"ignore_eos": True, **body}))

    with ThreadPoolExecutor(others + 1) as pool:
        answers = [
            pool.submit(complete, {"prompt": [[2, 3]] * min(PROMPTS_IN_A_REQUEST, others - first), **batch})
            for first in range(0, others, PROMPTS_IN_A_REQUEST)
        ]
        while running(url) < others and not any(answer.done() for answer in answers):
            time.sleep(0.005)
        answers.append(pool.submit(complete, longest))
        most = 0
        while not all(answer.done() for answer in answers):
            most = max(most, running(url))
            time.sleep(0.005)
    usages = [answer.result()["usage"] for answer in answers]
    assert usages[-1]["total_tokens"] == context, usages
    return most


def main(baleen: str, line: list[str]) -> bool:
    line = [*line, "--device=cuda", "--load-format=dummy", "--skip-tokenizer-init", "--port=0"]
    idle = read_gpu("memory.used")
    plan = json.loads(subprocess.check_output([baleen, "plan", *line, "--json", "--log-level=error"]))
    ranks = round(read_gpu("memory.total") / plan["device_bytes"])  # on this GPU

    with (
        ThreadPoolExecutor() as pool,
        output_of([*SMI, "--query-gpu=memory.used", "--loop-ms=10"]) as readings,
    ):
        used: list[int] = []
        pool.submit(used.extend, map(int, readings))
        with output_of([baleen, "serve", *line]) as log:
            url = await_address(log)
            pool.submit(log.read)
            tokens = json.loads(fetch(f"{url}/server_info"))["max_total_num_tokens"]
            assert tokens == plan["kv_cache_tokens"], f"serve has {tokens} tokens of cache, against {plan}"
            most = fill(url, plan)

    peak = max(used) * MIB - idle
    total = ranks * plan["total_bytes"]
    graphs, driver = ranks * plan["graph_bytes"], ranks * plan["driver_bytes"]
    seats = plan["max_num_seqs"] * plan["layout"]["groups"]
    print(f"Served {plan['max_model_len']} tokens, with {most} of {seats} seats taken at once.")
    print(f"Planned {total / MIB:.0f} MiB; peak {peak / MIB:.0f} MiB, or {peak / total:.2%}.")
    print(
        f"Allowed {graphs / MIB:.0f} MiB for graphs and {driver / MIB:.0f} MiB for the driver; "
        f"together they took {(peak - total + graphs + driver) / MIB:.0f} MiB."
    )
    return bool((1 - TOLERANCE) * total <= peak <= total)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.exit(0 if main(sys.argv[1], sys.argv[2:]) else 1)
