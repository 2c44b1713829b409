"""lm-eval's command line, on a task of multiple choice that is scored by log-likelihoods."""

import json
import os
import subprocess
import sys

import openai
import pytest

ENDINGS = {  # the first of each is right
    "The capital of France is": ["Paris", "Madrid", "a kind of soup"],
    "Two plus two equals": ["four", "nine", "a small cloud"],
    "The opposite of hot is": ["cold", "tall", "rather purple"],
    "Bees are known for making": ["honey", "steel", "long films"],
    "The Earth goes around the": ["Sun", "spoon", "naïve café"],
    "A week has seven": ["days", "months", "old radios"],
}


@pytest.fixture(scope="module")
def report(url, tmp_path_factory):
    """The task's figures, and the record of each question."""
    folder = tmp_path_factory.mktemp("task")
    rows = [{"text": text, "endings": endings} for text, endings in ENDINGS.items()]
    (folder / "rows.json").write_text(json.dumps(rows))
    task = {
        "task": "endings",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "rows.json"}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "text",
        "doc_to_choice": "endings",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}],
    }
    (folder / "endings.yaml").write_text(json.dumps(task))
    command = [sys.executable, "-m", "lm_eval", "--model", "local-completions"]
    command += ["--model_args", f"model=any,base_url={url}/completions,auth_token=secret"]
    command += ["--tasks", "endings", "--include_path", ".", "--batch_size", "4"]
    command += ["--output_path", "out", "--log_samples"]
    environment = os.environ | {"OPENAI_API_KEY": "secret", "HF_HOME": str(folder / "cache")}
    subprocess.run(command, cwd=folder, env=environment, check=True)
    (results,), (samples,) = (list(folder.glob(f"out/*/{n}_*")) for n in ("results", "samples"))
    records = list(map(json.loads, samples.read_text().splitlines()))
    return json.loads(results.read_text())["results"]["endings"], records


def test_the_right_endings_are_the_likeliest(report):
    figures, records = report
    assert (figures["acc,none"], len(records)) == (1, len(ENDINGS))


def test_a_score_is_that_of_generating_the_ending(url, report):
    with openai.OpenAI(base_url=url, api_key="secret") as client:
        for record in report[1]:
            text, (ending, *_) = record["doc"].values()
            reply = client.completions.create(
                model="any", prompt=text, logprobs=0, extra_body={"regex": f" {ending}"}
            )
            generated = sum(reply.choices[0].logprobs.token_logprobs)
            # The two take passes of different sizes, which a quantised model rounds differently.
            assert float(record["filtered_resps"][0][0]) == pytest.approx(generated, abs=0.25)
