"""Training from end to end: prompts, answers, fitting, judging, and the heads' folder."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ssdc.bench.prompts import read_prompts
from ssdc.checkpoint.opening import open_model
from ssdc.checkpoint.source import Source
from ssdc.errors import BuildError
from ssdc.progress import Progress
from ssdc.recipe import read_recipe
from ssdc.train import folders
from ssdc.train.result import Training
from ssdc.train.settings import Settings, read_settings
from ssdc_runtime.store.cache import key_of

AnyPath = str | os.PathLike[str]
_WORK_FORMAT = 1  # raise it when older answers or checkpoints must not be resumed


def train(
    recipe: AnyPath,
    text: AnyPath,
    output: AnyPath | None = None,
    *,
    device: str = "auto",
    progress: Progress | None = None,
    **settings: Any,
) -> Training:
    """Fit Medusa heads to the recipe's target, from its answers to the prompts in the file `text`.

    `output` defaults to the recipe's own folder of heads, else artifacts/<recipe name>-medusa.
    `settings` are heads, tokens, epochs, learning_rate, max_tokens, temperature, samples,
    batch_size and seed. After an interruption, the same call resumes.
    """
    path, progress, chosen = Path(recipe), progress or Progress(), read_settings(settings)
    try:
        import torch
    except ImportError as error:
        raise BuildError(
            'training needs PyTorch: run `pip install ".[train]"` in the ssdc checkout'
        ) from error
    document = read_recipe(path)
    try:
        prompts = list(dict.fromkeys(read_prompts(Path(text))))
    except OSError as error:
        raise BuildError(f"cannot read the prompts {text}: {error.strerror}") from error
    if len(prompts) < 2:
        raise BuildError(f"{text} needs at least 2 different prompts, since some are held out")
    default = folders.recipe_heads(document, path) or Path("artifacts", f"{path.stem}-medusa")
    folder = Path(output or default).expanduser().resolve()
    folders.check_replaceable(folder)
    section = document.target
    source = open_model(section.model, path.parent, section.revision, section.adapter)
    quantised = document.target.precision in ("int8", "int4")
    try:
        with torch.enable_grad():
            return _train(source, prompts, folder, chosen, device, quantised, progress)
    except torch.OutOfMemoryError as error:
        raise BuildError(
            f"the device ran out of memory: lower batch_size, {chosen.batch_size}, or max_tokens, "
            f"{chosen.max_tokens}; if the target alone does not fit, use the device cpu"
        ) from error


def _train(
    source: Source,
    prompts: list[str],
    folder: Path,
    settings: Settings,
    device_name: str,
    quantised: bool,
    progress: Progress,
) -> Training:
    import safetensors.torch

    from ssdc.train.answering import answer_prompts
    from ssdc.train.optimisation import fit, judge, split
    from ssdc.train.store import Store
    from ssdc.train.target import Target, choose_device

    device = choose_device(device_name)
    key = key_of(_WORK_FORMAT, source.identity(), prompts, quantised, settings.of_answers)
    with folders.work_folder(folder) as work:
        progress.note(f"Training {folder} on {device}. If this stops, the same command resumes it")
        kept = work / f"answers-{key[:12]}"
        store = Store(kept, settings.tokens)
        if store.tokens:
            progress.note(f"Reusing {store.tokens:,} tokens of answers")
        elif any(work.glob("answers-*/batch-*.safetensors")):
            progress.note("The answers kept so far are of another target, prompts or settings")
        if store.tokens < settings.tokens:
            target = Target(source, device, quantised=quantised)
            answer_prompts(target, prompts, store, settings, progress)
            del target  # fitting needs its memory

        answers, output_head = store.answers(), store.output_head().to(device).float()
        rows, held_out = split(answers, settings)
        fitted = key_of(store.tokens, settings.heads, settings.epochs, settings.learning_rate)
        heads = fit(answers, rows, output_head, settings, kept / f"fit-{fitted[:12]}.pt", progress)
        accuracy = judge(heads, answers, held_out, output_head, progress)
        config = {
            "medusa_num_heads": settings.heads,
            "medusa_num_layers": 1,
            "base_model_name_or_path": source.name,
            folders.RECORD: settings.model_dump() | {"accuracy": list(map(asdict, accuracy))},
        }
        with folders.whole_output(work, folder) as staged:
            (staged / folders.WEIGHTS).write_bytes(safetensors.torch.save(heads.published()))
            (staged / folders.CONFIG).write_text(json.dumps(config, indent=2) + "\n")
    return Training(folder, work, len(rows), len(held_out), accuracy)
