"""Holds the times of `baleen bench serve` against a mock's known delays, and against guidellm's.

Run it on a quiet machine, with the packages of tests/requirements-tools.txt. A gap makes it exit with 1.
"""

import asyncio
import json
import random
import re
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
BINARY = str(ROOT / "build/bin/baleen")
STREAMS, TOKENS, FIRST_MS, LATER_MS = 1000, 50, 2000, 100


async def stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    head = await reader.readuntil(b"\r\n\r\n")
    start = asyncio.get_running_loop().time()
    writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
    if length := re.search(rb"(?i)content-length: (\d+)", head):
        tokens = json.loads(await reader.readexactly(int(length[1])))["max_tokens"]
        for index in range(tokens):
            await asyncio.sleep(
                start + (FIRST_MS + index * LATER_MS) / 1000 - asyncio.get_running_loop().time()
            )
            choice = {"text": "a", "finish_reason": "length" if index == tokens - 1 else None}
            writer.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
    writer.close()


def bench(url: str, *flags: str) -> Any:
    output = subprocess.check_output([BINARY, "bench", "serve", "--json", f"--base-url={url}", *flags])
    (result,) = json.loads(output)["results"]
    return result


def agrees(name: str, got: float, expected: float, share: float) -> bool:
    print(f"{name:<32}{got:10.2f}{expected:10.2f}{got / expected - 1:+9.1%}")
    return abs(got / expected - 1) <= share


async def against_mock() -> list[bool]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    async with await asyncio.start_server(stream, "127.0.0.1", 0, backlog=2 * STREAMS) as server:
        url = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        flags = ["--model=mock", "--input-len=16", f"--output-len={TOKENS}", f"--max-concurrency={STREAMS}"]
        result = await asyncio.to_thread(bench, url, *flags)
    print(f"A mock with {STREAMS} streams")
    seconds = (FIRST_MS + (TOKENS - 1) * LATER_MS) / 1000
    delays = {"ttft_ms": FIRST_MS, "tpot_ms": LATER_MS, "itl_ms": LATER_MS}
    return [
        agrees(
            "output_tokens_per_second", result["output_tokens_per_second"], STREAMS * TOKENS / seconds, 0.05
        ),
        *(
            agrees(f"{name} {figure}", result[name][figure], delay, 0.05)
            for name, delay in delays.items()
            for figure in ("mean", "median")
        ),
    ]


def against_guidellm(folder: Path) -> list[bool]:
    words, draw = json.loads((ROOT / "src/eval/haystack.json").read_text())["fillers"], random.Random(0)
    rows = [{"prompt": " ".join(draw.choices(words, k=128)), "output_tokens_count": 32} for _ in range(32)]
    prompts, results = folder / "prompts.jsonl", folder / "results.json"
    prompts.write_text("".join(json.dumps(row) + "\n" for row in rows))
    serve = [
        BINARY,
        "serve",
        "--port=0",
        "--device=cpu",
        "--threads=1",
        "--no-enable-prefix-caching",
        "--max-model-len=1024",
        "--max-num-seqs=4",
        # Less than a prompt. Or else a millisecond between two arrivals decides if they share a step.
        "--max-num-batched-tokens=64",
    ]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr or [] if "Serving" in line).split()[-1]
            ours = bench(url, f"--prompts={prompts}", "--output-len=32", "--max-concurrency=4")
            guidellm = [
                *(sys.executable, "-m", "guidellm", "run", "--disable-console"),
                f"--backend=kind=openai_http,target={url},request_format=/v1/completions",
                "--profile=kind=concurrent,streams=4",
                f"--data=kind=json_file,path={prompts}",
                f"--constraint=kind=max_requests,count={len(rows)}",
                f"--output=kind=json,path={results}",
            ]
            subprocess.run(guidellm, check=True, cwd=folder)
        finally:
            server.terminate()
    theirs = json.loads(results.read_text())["benchmarks"][0]["metrics"]
    print("guidellm, on the default model")
    pairs = {
        "output_tokens_per_second": ours["output_tokens_per_second"],
        "time_to_first_token_ms": ours["ttft_ms"]["mean"],
        "inter_token_latency_ms": ours["tpot_ms"]["mean"],
        "request_latency": ours["latency_ms"]["mean"] / 1000,
    }
    return [agrees(name, value, theirs[name]["successful"]["mean"], 0.1) for name, value in pairs.items()]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not all([*asyncio.run(against_mock()), *against_guidellm(Path(temporary))]))
