import json
import shutil
import subprocess
import sys

import filelock
import pytest
import safetensors.torch
import torch
import yaml
from click.testing import CliRunner

from ssdc import BuildError
from ssdc.checkpoint.source import open_source
from ssdc.cli import main
from ssdc.progress import Progress
from ssdc.recipe import read_recipe
from ssdc.train import int8, optimisation, train
from ssdc.train.folders import recipe_heads
from ssdc.train.loss import SampledLoss
from ssdc.train.store import Answers, Store
from ssdc.train.target import Target
from toys import checkpoints

SMALL = {"tokens": 900, "max_tokens": 16, "batch_size": 16, "epochs": 2, "device": "cpu"}
WEIGHTS = "medusa_lm_head.safetensors"
PROMPTS = [f"{'ab' * (n % 5)}{n * 37}" for n in range(40)]
CPU = torch.device("cpu")


class Watcher(Progress):
    """Counts the work done, and presses Ctrl-C after `limit` units of the work named `stage`."""

    def __init__(self, stage=None, limit=None):
        self.done = {"Answering": 0, "Fitting": 0, "Judging": 0}
        self._stop = (stage, limit)

    def track(self, items, label):
        stage = label.partition(",")[0]
        for item in items:
            if (stage, self.done[stage]) == self._stop:
                raise KeyboardInterrupt
            self.done[stage] += 1
            yield item


def write_inputs(folder, model):
    (folder / "prompts.txt").write_text("\n".join(PROMPTS))
    return checkpoints.write_recipe(folder, model), folder / "prompts.txt"


@pytest.fixture
def inputs(tmp_path, target):
    return write_inputs(tmp_path, target)


def stored(result):
    (folder,) = result.work.glob("answers-*")
    return Store(folder, 10**9).answers()


def chat_tokens(prompt):
    text = f"<s>[user] {prompt}</s>\n[assistant] "
    return checkpoints.byte_tokenizer().encode(text, add_special_tokens=False).ids


@pytest.mark.slow
def test_the_written_heads_predict_later_tokens_of_prompts_they_never_saw(tmp_path):
    # Small weights make a toy whose next token follows mostly from the last, so there is a rule.
    # One layer can learn that rule only if it is about as wide as the vocabulary.
    model = checkpoints.random_model(initializer_range=0.01, hidden_size=256)
    model.model.embed_tokens.weight *= 40
    model.lm_head.weight *= 20
    inputs = write_inputs(tmp_path, model)
    settings = SMALL | {"tokens": 6000, "max_tokens": 48, "batch_size": 80, "temperature": 0.3}
    before = train(*inputs, tmp_path / "heads", **settings | {"epochs": 0})
    after = train(*inputs, tmp_path / "heads", **settings | {"epochs": 8, "learning_rate": 0.02})
    for untrained, trained in zip(before.accuracy, after.accuracy, strict=True):
        assert untrained.top1 + 0.3 < trained.top1 <= trained.top5

    tensors = safetensors.torch.load_file(after.folder / WEIGHTS)
    assert set(tensors) == {f"{i}.0.linear.{end}" for i in range(3) for end in ("weight", "bias")}
    config = json.loads((after.folder / "config.json").read_text())
    assert (config["medusa_num_heads"], config["medusa_num_layers"]) == (3, 1)
    prompt = torch.tensor([chat_tokens("something new")])
    text = model.generate(prompt, max_new_tokens=40, do_sample=False)
    states = model.model(text).last_hidden_state[0]
    places = torch.arange(prompt.shape[1], text.shape[1] - 4)
    for i in range(3):
        x = states[places]
        inner = x @ tensors[f"{i}.0.linear.weight"].T + tensors[f"{i}.0.linear.bias"]
        guesses = model.lm_head(x + torch.nn.functional.silu(inner)).argmax(1)
        right = [(guesses == text[0, places + ahead]).float().mean() for ahead in range(1, 5)]
        assert right[i + 1] == max(right) > 0.5


def test_batched_answers_are_those_of_each_prompt_alone_up_to_its_end_token(tmp_path):
    model = checkpoints.random_model(eos_token_id=list(range(0, 259, 12)))
    settings = SMALL | {"tokens": 1, "temperature": 0, "batch_size": 40, "epochs": 0}
    answers = stored(train(*write_inputs(tmp_path, model), tmp_path / "heads", **settings))
    lengths = set()
    for number, prompt in enumerate(map(chat_tokens, PROMPTS[:12])):
        text = model.generate(torch.tensor([prompt]), max_new_tokens=16, do_sample=False)
        rows = answers.prompts == number
        assert answers.choices[rows, 0].tolist() == text[0, len(prompt) :].tolist()
        assert answers.remaining[rows].tolist() == list(reversed(range(rows.sum())))
        states = model.model(text).last_hidden_state[0, len(prompt) - 1 : -1]
        torch.testing.assert_close(answers.states[rows], states.half(), atol=1e-4, rtol=1e-3)
        lengths.add(len(states))
    assert len(lengths) > 3


def test_a_target_without_a_chat_template_continues_the_text(inputs, tmp_path):
    checkpoints.edit_json(tmp_path / "target/tokenizer_config.json", chat_template=None)
    target = Target(open_source("target", tmp_path), CPU, quantised=False)
    assert target.encode("Hi") == checkpoints.byte_tokenizer().encode("Hi").ids


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("mistral", {"sliding_window": 3}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}),
        ("qwen3", {"head_dim": 32}),
        ("smollm3", {"no_rope_layer_interval": 2}),
        ("phi3", {}),
        ("gemma3_text", {"sliding_window": 3, "sliding_window_pattern": 2, "head_dim": 16}),
    ],
)
def test_each_family_gives_its_own_states_in_a_padded_batch(tmp_path, family, settings):
    model = checkpoints.random_model(family=family, **settings)
    checkpoints.save(model, tmp_path)
    prompts = [[5, 6], [9, 8, 7, 6, 5, 4]]
    batch = Target(open_source(".", tmp_path), CPU, quantised=False).start(prompts, 3)
    for token in (1, 2, 3):
        batch.append(torch.full((2, 1), token))
    for prompt, states in zip(prompts, batch.states, strict=True):
        expected = model.model(torch.tensor([[*prompt, 1, 2, 3]])).last_hidden_state[0, -1]
        torch.testing.assert_close(states, expected, atol=1e-4, rtol=1e-4)


def test_greedy_answers_are_gathered_only_once(inputs, tmp_path):
    result = train(*inputs, tmp_path / "heads", **SMALL | {"temperature": 0, "epochs": 0})
    assert result.training_tokens + result.held_out_tokens == len(PROMPTS) * SMALL["max_tokens"]


@pytest.mark.skipif(not int8.is_fast(CPU), reason="needs AVX2")
def test_int8_layers_are_close_to_the_originals_despite_an_outlier():
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(128, 96)).requires_grad_(False)
    x = torch.randn(2, 9, 128)
    x[..., 5] *= 100
    exact = layers(x)
    int8.quantise(layers)
    assert 0 < (layers(x) - exact).norm() / exact.norm() < 0.015


def test_the_sampled_loss_estimates_the_whole_softmax():
    noise = torch.Generator().manual_seed(0)
    head, features = torch.randn(5000, 8, generator=noise), torch.randn(1, 63, 8, generator=noise)
    choices = (features[0] @ head.T).topk(2).indices[torch.arange(-1, 63)]
    chances = torch.tensor([0.7, 0.3]).expand(64, 2)
    rows = torch.arange(63)
    answers = Answers(None, choices, chances, torch.arange(63, -1, -1), None)
    loss = SampledLoss(answers, rows, head)
    estimate = torch.stack([loss(features / 2, rows, noise) for _ in range(50)]).mean()
    logs = (features[0] / 2 @ head.T).log_softmax(1).gather(1, choices[1:])
    exact = -(logs * chances[1:]).sum(1).mean()
    assert estimate.item() == pytest.approx(exact.item(), abs=0.03)


def test_an_interrupted_run_resumes_to_the_same_heads(inputs, tmp_path, monkeypatch):
    whole, output = Watcher(), tmp_path / "resumed"
    expected = train(*inputs, tmp_path / "whole", progress=whole, **SMALL)
    monkeypatch.setattr(optimisation, "CHECKPOINT_SECONDS", 0)
    watchers = [Watcher("Answering", 2 * 16 + 5), Watcher("Fitting", 5), Watcher()]
    for watcher in watchers[:2]:
        with pytest.raises(KeyboardInterrupt):
            train(*inputs, output, progress=watcher, **SMALL)
        assert not output.exists()
        (states,) = tmp_path.glob(".resumed.training/*/states.f16")
        states.write_bytes(states.read_bytes() + b"torn by a kill")
    result = train(*inputs, output, progress=watchers[2], **SMALL)
    assert (output / WEIGHTS).read_bytes() == (expected.folder / WEIGHTS).read_bytes()
    assert result.accuracy == expected.accuracy
    # Only the five steps of the unfinished batch were done twice.
    assert sum(w.done["Answering"] for w in watchers) == whole.done["Answering"] + 5
    assert sum(w.done["Fitting"] for w in watchers) == whole.done["Fitting"]


def test_answers_are_reused_until_what_they_depend_on_changes(inputs, tmp_path):
    def run(**changes):
        watcher = Watcher()
        train(*inputs, tmp_path / "heads", progress=watcher, **SMALL | {"tokens": 400} | changes)
        return watcher.done["Answering"] // 16, (tmp_path / "heads" / WEIGHTS).read_bytes()

    batches, first = run()
    assert batches == 2
    assert run(heads=2)[0] == 0
    assert run(tokens=600)[0] == 1
    assert run() == (0, first)
    batches, other = run(seed=1)
    assert batches == 2
    assert other != first


def test_the_command_writes_where_the_recipe_looks(inputs, tmp_path, monkeypatch):
    recipe, text = inputs
    monkeypatch.chdir(tmp_path)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]

    def run(draft, *more):
        recipe.write_text(yaml.safe_dump({"target": {"model": "target"}, "draft": draft}))
        arguments = ["train", str(recipe), "--text", str(text), *flags, *more]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    result = run({"model": "my heads", "kind": "medusa"}, "--heads", "2")
    assert result.stdout.endswith("draft:\n  model: my heads\n  kind: medusa\n")
    assert result.stdout.count("%") == 4
    assert "Fitting, epoch 2 of 2" in result.stderr
    assert {path.name for path in (tmp_path / "my heads").iterdir()} == {"config.json", WEIGHTS}

    report = json.loads(run({"model": "someone/published", "kind": "medusa"}, "--json").stdout)
    assert report["draft"] == {"model": "artifacts/toy-medusa", "kind": "medusa"}
    assert report["training_tokens"] + report["held_out_tokens"] >= SMALL["tokens"]
    assert len(report["accuracy"]) == 3


@pytest.mark.parametrize(
    ("draft", "used"),
    [
        ({"model": "./new/heads"}, True),
        ({"model": "ours"}, True),
        ({"model": "target"}, False),
        ({"model": "someone/model"}, False),
        ({"model": "./new/heads", "kind": "eagle3"}, False),
    ],
)
def test_a_draft_of_no_stated_kind_is_the_output_unless_it_is_another_model(tmp_path, draft, used):
    for name, config in (("ours", {"ssdc_training": {"heads": 3}}), ("target", {})):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text(json.dumps(config))
    path = tmp_path / "toy.yaml"
    path.write_text(yaml.safe_dump({"target": "target", "draft": draft}))
    assert recipe_heads(read_recipe(path), path) == (tmp_path / draft["model"] if used else None)


def test_files_that_training_did_not_write_are_never_replaced(inputs, tmp_path):
    published = tmp_path / "published"
    published.mkdir()
    (published / "config.json").write_text('{"medusa_num_heads": 3}')
    (published / WEIGHTS).write_text("theirs")
    for output in (published, tmp_path / "target"):
        with pytest.raises(BuildError, match=r"did not write \(config.json"):
            train(*inputs, output, **SMALL)
    assert (published / WEIGHTS).read_text() == "theirs"
    with pytest.raises(BuildError, match="is a file"):
        train(*inputs, inputs[1], **SMALL)


def test_two_runs_cannot_share_an_output(inputs, tmp_path):
    (tmp_path / ".heads.training").mkdir()
    lock = filelock.FileLock(tmp_path / ".heads.training/lock")
    with lock, pytest.raises(BuildError, match="another run"):
        train(*inputs, tmp_path / "heads", **SMALL)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"heads": 0}, "heads is 0"),
        ({"temperature": float("nan")}, "temperature is nan"),
        ({"epoch": 2}, "epoch is 2"),
        ({"max_tokens": 3}, "more than heads, 3"),
        ({"max_tokens": 500}, "40 of 40 prompts leave no room"),
        ({"tokens": 1, "batch_size": 1}, "gather more tokens"),
        ({"device": "tpu"}, "must be auto, cpu, cuda"),
        ({"device": "cuda:99"}, "no device cuda:99"),
    ],
)
def test_bad_settings_are_named(inputs, tmp_path, change, message):
    with pytest.raises(BuildError, match=message):
        train(*inputs, tmp_path / "heads", **SMALL | change)


def test_bad_files_are_named(inputs, tmp_path, target):
    def refused(message, text=inputs[1]):
        with pytest.raises(ValueError, match=message):
            train(inputs[0], text, tmp_path / "heads", **SMALL)

    refused("absent.txt", tmp_path / "absent.txt")
    (tmp_path / "one.txt").write_text("Hi\nHi\n")
    refused("2 different prompts", tmp_path / "one.txt")
    work = train(*inputs, tmp_path / "heads", **SMALL).work
    next(work.glob("*/states.f16")).write_bytes(b"")
    refused("states.f16 is missing or damaged")
    shutil.rmtree(work)
    weights, tensors = tmp_path / "target/model.safetensors", target.state_dict()
    del tensors["lm_head.weight"]
    safetensors.torch.save_file(tensors, weights)
    refused("lack lm_head.weight")
    weights.rename(weights.with_name("pytorch_model.bin"))
    refused("transformers cannot load")
    scheme = {"quant_method": "gptq", "bits": 4, "group_size": 32}
    checkpoints.edit_json(tmp_path / "target/config.json", quantization_config=scheme)
    refused("is a gptq checkpoint")


def test_code_in_a_checkpoint_is_not_run(inputs, tmp_path):
    (tmp_path / "target/custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    checkpoints.edit_json(tmp_path / "target/config.json", auto_map=classes)
    with pytest.raises(BuildError, match="has its own code"):
        train(*inputs, tmp_path / "heads", **SMALL)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_torch_is_imported_only_to_train_and_its_absence_is_explained():
    script = (
        "import sys, ssdc.train, ssdc.cli; assert 'torch' not in sys.modules;"
        "sys.modules['torch'] = None; ssdc.cli.main(['train', 'a.yaml', '--text', 'a.txt'])"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (
        result.stderr
        == 'Error: training needs PyTorch: run `pip install ".[train]"` in the ssdc checkout\n'
    )
