"""lm-eval against baleen and against its own transformers back end, and `eval gsm8k` against lm-eval.

BALEEN_GSM8K may name a folder with GSM8K's test.jsonl and train*.jsonl, to stand for the made-up problems.
"""

import json
import os
import random
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import lm_eval
import pytest
from lm_eval.api.metrics import exact_match_hf_evaluate
from lm_eval.filters.extraction import RegexFilter
from lm_eval.tasks import TaskManager
from yaml import safe_load

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
GSM8K = safe_load((Path(lm_eval.__file__).parent / "tasks/gsm8k/gsm8k.yaml").read_text())
FILTERS = {"strict": "strict-match", "flexible": "flexible-extract"}
LIMIT = 40
SHOTS = 2


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def made_up_problem(draw):
    boats, each, gone = draw.randint(3, 19), draw.randint(6, 29), draw.randint(2, 17)
    question = f"{boats} boats carry {each} crates each. {gone} crates are sold. How many are left?"
    total = boats * each
    return {
        "question": question,
        "answer": f"{boats} * {each} = {total}, and {total} - {gone} = {total - gone}.\n#### {total - gone}",
    }


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, draw = tmp_path_factory.mktemp("tasks"), random.Random(0)
    if real := os.environ.get("BALEEN_GSM8K"):
        files = {split: str(min(Path(real).resolve().glob(f"{split}*.jsonl"))) for split in ("train", "test")}
    else:
        files = {
            split: write_lines(folder / f"{split}.jsonl", [made_up_problem(draw) for _ in range(LIMIT)])
            for split in ("train", "test")
        }
    products = []
    for _ in range(LIMIT):
        a, b = draw.randint(12, 99), draw.randint(3, 19)
        choices = draw.sample([a * b + step for step in (-10, 0, 10, 20)], 4)
        products.append(
            {"question": f"{a} times {b} is", "choices": [*map(str, choices)], "label": choices.index(a * b)}
        )
    local = {"dataset_path": "json", "dataset_name": None}
    tasks = {
        "problems": {
            **GSM8K,
            **local,
            "dataset_kwargs": {"data_files": files},
            "num_fewshot": SHOTS,
            "fewshot_config": {"sampler": "first_n"},
            "tag": [],
        },
        "products": {
            **local,
            "dataset_kwargs": {"data_files": {"test": write_lines(folder / "products.jsonl", products)}},
            "test_split": "test",
            "output_type": "multiple_choice",
            "doc_to_text": "question",
            "doc_to_choice": "choices",
            "doc_to_target": "label",
            "metric_list": [{"metric": "acc"}],
        },
    }
    for name, task in tasks.items():
        (folder / f"{name}.yaml").write_text(json.dumps({**task, "task": name}))
    return folder, files


def evaluate(folder, back_end, arguments, batch):
    tasks = TaskManager(include_path=str(folder), include_defaults=False)
    return lm_eval.simple_evaluate(
        back_end,
        arguments,
        ["problems", "products"],
        batch_size=batch,
        device="cpu",
        limit=LIMIT,
        task_manager=tasks,
    )


def test_three_ways_agree(start, report, data):
    folder, files = data
    url = start("serve", MODEL, "--max-model-len=2048", "--device=cpu").url
    served = evaluate(
        folder,
        "local-completions",
        f"model={MODEL},base_url={url}/v1/completions,num_concurrent=8,timeout=3600",
        1,
    )
    plain = evaluate(folder, "hf", f"pretrained={MODEL},dtype=float32", 20)
    for task, metric, kind in [
        ("products", "acc", "none"),
        *(("problems", "exact_match", name) for name in FILTERS.values()),
    ]:
        own, other = (each["results"][task][f"{metric},{kind}"] for each in (served, plain))
        error = plain["results"][task][f"{metric}_stderr,{kind}"]
        print(f"{task}, {kind}: {own:.3f} against {other:.3f} +- {error:.3f}")
        assert own > 0
        assert abs(own - other) <= error

    flags = [
        f"--data={files['test']}",
        f"--fewshot-data={files['train']}",
        f"--num-fewshot={SHOTS}",
        f"--limit={LIMIT}",
    ]
    ours = report("eval", "gsm8k", f"--base-url={url}", *flags)
    for name, kind in FILTERS.items():
        theirs = sorted(
            (each["doc_id"], each["filtered_resps"][0])
            for each in served["samples"]["problems"]
            if each["filter"] == kind
        )
        assert [each[name]["answer"] or "[invalid]" for each in ours["samples"]] == [
            answer for _, answer in theirs
        ]
        assert ours[name]["accuracy"] == pytest.approx(served["results"]["problems"][f"exact_match,{kind}"])
        assert ours[name]["standard_error"] == pytest.approx(
            served["results"]["problems"][f"exact_match_stderr,{kind}"]
        )


class Echo(BaseHTTPRequestHandler):
    """Answers each question with its own text."""

    def do_GET(self):
        self.answer({"data": [{"id": "echo"}]})

    def do_POST(self):
        prompt = json.loads(self.rfile.read(int(self.headers["content-length"])))["prompt"]
        self.answer({"choices": [{"text": prompt.removeprefix("Question: ").removesuffix("\nAnswer:")}]})

    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def test_answers_are_extracted_and_matched_as_lm_eval_does(report, data, tmp_path):
    draw, pieces = random.Random(1), ["#### ", "#", "-", "$", ".", ",", "1", "12", "0", " ", "x", "\n", "é"]
    rows = [
        {"question": "".join(draw.choices(pieces, k=draw.randint(1, 8))), "answer": "#### 12"}
        for _ in range(5000)
    ]
    rows += [
        {**row, "question": row["answer"]}
        for row in map(json.loads, Path(data[1]["test"]).read_text().splitlines())
    ]
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = [f"--data={write_lines(tmp_path / 'rows.jsonl', rows)}", "--num-fewshot=0", "--concurrency=2"]
        samples = report("eval", "gsm8k", f"--base-url=127.0.0.1:{server.server_port}", *flags)["samples"]
        server.shutdown()
    rules = {key: GSM8K["metric_list"][0][key] for key in ("regexes_to_ignore", "ignore_case")}
    for name, entry in zip(FILTERS, GSM8K["filter_list"], strict=True):
        finder = RegexFilter(entry["filter"][0]["regex_pattern"], entry["filter"][0].get("group_select", 0))
        for row, sample in zip(rows, samples, strict=True):
            ((answer,),) = finder.apply([[row["question"]]], [row])
            right = exact_match_hf_evaluate([answer], [row["answer"]], **rules)["exact_match"]
            assert (sample[name]["answer"] or "[invalid]", sample[name]["right"]) == (answer, right), row
