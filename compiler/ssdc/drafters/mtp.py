"""The multi-token prediction (MTP) head of a Qwen3.5 checkpoint: one more layer like the target's.

It reads each token beside the features of the token before it. For settled tokens those are the
target's normed output, and in a tree they are the head's own.
"""

import copy
import math
from dataclasses import replace

from ssdc.checkpoint.files import list_file
from ssdc.checkpoint.source import Source
from ssdc.checkpoint.tensors import INDEX, is_extended
from ssdc.checkpoint.weights import EMBEDDING, HEAD, open_weights
from ssdc.decoder.layout import Layout
from ssdc.decoder.network import Stage
from ssdc.decoder.probe import Probe
from ssdc.drafters.drafter import Drafter
from ssdc.drafters.heads import check_target, read_features
from ssdc.errors import BuildError
from ssdc.graphs.builder import FLOAT, Graph, Tensor, concatenate
from ssdc.models import read_model
from ssdc.models.family import Family, Operations, Weights
from ssdc.models.qwen3_5 import Qwen3_5
from ssdc.progress import Progress
from ssdc_runtime import names

_JOIN = "model.fc.weight"
_HEADLESS = (
    "has no mtp.* tensors, which transformers drops when it saves a model. Set draft.model to the "
    "checkpoint that this one was made from, or remove the draft"
)
_NORMS = ("model.pre_fc_norm_embedding.weight", "model.pre_fc_norm_hidden.weight")


def has_mtp_head(source: Source) -> bool:
    """With no weights fetched. transformers saves the config's key, and drops the head."""
    config = source.read_json("config.json")
    if not str(config.get("model_type")).startswith("qwen3_5"):
        return False
    if source.is_local("model.safetensors") and not is_extended(source):
        held = [tensor.name for tensor in list_file(source.require("model.safetensors"))]
    elif not (held := source.read_json(INDEX, optional=True).get("weight_map") or []):
        return bool(config.get("text_config", config).get("mtp_num_hidden_layers"))
    return _stored_as(_JOIN) in held


class Mtp(Drafter):
    kind = "mtp"
    may_be_in_target = True

    def __init__(self, source: Source, target: Family, context: int) -> None:
        whole = read_model(source, context)
        if not isinstance(whole, Qwen3_5):
            raise ValueError("ssdc reads Qwen3.5's head alone, and this is of another family")
        if not has_mtp_head(source):
            raise ValueError(f"it {_HEADLESS}")
        check_target(source, whole.dimensions.hidden, whole.dimensions.vocabulary, target)
        if getattr(whole.config, "mtp_use_dedicated_embeddings", False):
            raise ValueError("mtp_use_dedicated_embeddings is true, which is not supported")
        config = copy.deepcopy(whole.config)
        config.num_hidden_layers, config.layer_types = 1, ["full_attention"]
        self.source, self._target, self._family = source, target, type(whole)(config, context)
        self.dimensions, self.mixture = self._family.dimensions, self._family.mixture
        self.taps = {target.dimensions.layers: names.TARGET_FEATURES}
        self.features = self.dimensions.hidden

    @property
    def parameters(self) -> int:
        """Without the embedding, of which a pass reads a few rows."""
        return sum(math.prod(s) for name, s in self.tensor_shapes().items() if name != EMBEDDING)

    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        hidden, shapes = self.dimensions.hidden, self._family.tensor_shapes()
        shapes |= {HEAD: shapes[EMBEDDING], _JOIN: (hidden, 2 * hidden)}
        return shapes | dict.fromkeys(_NORMS, (hidden,))

    def open_weights(self, target: Weights) -> Weights:
        if not has_mtp_head(self.source):  # which only a download may have shown
            raise BuildError(f"{self.source.name} {_HEADLESS}")
        lent = {EMBEDDING: target[EMBEDDING], HEAD: self._target.head_weight(target)}
        shapes = {name: shape for name, shape in self.tensor_shapes().items() if name not in lent}
        stored = {_stored_as(name): shape for name, shape in shapes.items()}
        found = open_weights(self.source, stored, {}, among="mtp.")
        # A quantised checkpoint leaves its head in floats, and a draft gains from rounding it.
        return lent | {name: replace(found[_stored_as(name)], spared=False) for name in shapes}

    def stages(self, layout: Layout, progress: Progress) -> list[Stage]:
        return [Stage(names.DRAFT, self._write)]

    def reference(self, layout: Layout, probe: Probe) -> Tensor:
        tokens, before = probe.tokens.slice(1, probe.tokens.size()), probe.taps[0].slice(0, -1, 0)
        hidden = self._advance(probe.ops, probe.weights, tokens, before)
        return self._family.head(probe.head_ops, probe.weights, hidden, layout.outputs)

    def _write(self, graph: Graph, layout: Layout, weights: Weights) -> None:
        # No features come before the first token, so the head was trained without it.
        ops, tokens = layout.attending(graph, hide_first=True), layout.read_tokens(graph)
        before = read_features(graph, layout, self.dimensions.hidden)
        hidden = layout.wanted_rows(self._advance(ops, weights, tokens, before))
        head_ops = layout.operations(graph, head=True)
        states = self._family.final_norm(head_ops, weights, hidden)
        layout.write_logits(head_ops.linear(states, [weights[HEAD]]))
        graph.output(names.DRAFT_STATES, states.cast(FLOAT), ["rows", self.dimensions.hidden])

    def _advance(self, ops: Operations, weights: Weights, tokens: Tensor, before: Tensor) -> Tensor:
        parts = zip((self._family.embed(ops, weights, tokens), before), _NORMS, strict=True)
        joined = concatenate([self._family.norm(ops, x, weights[gain]) for x, gain in parts])
        return self._family.layer(ops, weights, 0, ops.linear(joined, [weights[_JOIN]]))


def _stored_as(name: str) -> str:
    return name.replace("model.", "mtp.", 1)
