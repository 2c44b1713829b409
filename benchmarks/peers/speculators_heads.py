"""The side of benchmarks/eagle3.py that runs in the environment of `speculators`."""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from speculators.config import SpeculatorsConfig, VerifierConfig
from speculators.models.eagle3 import Eagle3DraftModel, Eagle3SpeculatorConfig
from speculators.proposals.greedy import GreedyTokenProposalConfig

STEPS = 4


def make_head(folder: Path, layers: dict[str, Any], settings: dict[str, Any]) -> Any:
    """The same random weights on every call."""
    torch.manual_seed(0)
    layer_config = transformers.AutoConfig.for_model(**layers)
    layer_config._attn_implementation = "eager"
    uses = SpeculatorsConfig(
        algorithm="eagle3",
        proposal_methods=[GreedyTokenProposalConfig(speculative_tokens=STEPS)],
        default_proposal_method="greedy",
        verifier=VerifierConfig.from_pretrained(str(folder / "target")),
    )
    head = Eagle3DraftModel(
        Eagle3SpeculatorConfig(
            transformer_layer_config=layer_config, speculators_config=uses, **settings
        )
    )
    scored = torch.randperm(layer_config.vocab_size)[: settings["draft_vocab_size"]].sort().values
    head.load_vocab_mappings(
        torch.isin(torch.arange(layer_config.vocab_size), scored),
        scored - torch.arange(len(scored)),
    )
    head.load_verifier_weights()
    for name, parameter in head.named_parameters():
        if "embed_tokens" not in name:
            parameter.data = (parameter.ndim == 1) + 0.15 * torch.randn_like(parameter)
    return head.eval()


def score(folder: Path, head: Any, text: list[int]) -> None:
    """Row p of step s is its guess after text[: p + 2 + s], with the last s tokens drafted."""
    target = transformers.AutoModelForCausalLM.from_pretrained(folder / "target")
    states = target(torch.tensor([text[:-1]]), output_hidden_states=True).hidden_states
    steps: list[Any] = []
    head.lm_head.register_forward_hook(lambda _layer, _input, logits: steps.append(logits[0]))
    tapped = torch.cat([states[layer] for layer in head.target_layer_ids], -1)
    tokens = torch.tensor([text[1:]])
    head(tapped, tokens, torch.zeros_like(tokens), ttt_steps=STEPS)
    np.savez(folder / "theirs.npz", logits=torch.stack(steps), scored=head.t2d)


def main(folder: Path) -> None:
    order = json.loads((folder / "order.json").read_text())
    with torch.no_grad():
        head = make_head(folder, order["layers"], order["settings"])
        if "text" in order:
            score(folder, head, order["text"])
        else:
            head.save_pretrained(folder / "draft")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        main(Path(name))
