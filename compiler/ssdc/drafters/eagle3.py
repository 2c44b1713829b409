"""EAGLE-3: a small decoder that reads each token beside the features of the token before it.

For settled tokens those are projected from three of the target's layers, and in a tree they are
the head's own output. Li and others, arXiv 2503.01840.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from ssdc.checkpoint.source import Source
from ssdc.checkpoint.tensors import INDEX
from ssdc.checkpoint.weights import HEAD
from ssdc.decoder.layout import Layout
from ssdc.decoder.network import Stage
from ssdc.decoder.probe import Probe
from ssdc.drafters import eagle3_checkpoint as checkpoint
from ssdc.drafters.drafter import Drafter
from ssdc.drafters.heads import (
    check_target,
    count_parameters,
    match_or_borrow,
    own_columns,
    projection_stage,
    read_features,
    spread,
)
from ssdc.errors import BuildError
from ssdc.graphs.builder import FLOAT, Graph, Tensor, concatenate
from ssdc.models.family import Family, Layer, Operations, Weights
from ssdc.progress import Progress
from ssdc_runtime import names

_TAPS = "eagle_aux_hidden_state_layer_ids"


class Eagle3(Drafter):
    kind = "eagle3"

    @staticmethod
    def detect(source: Source, config: Mapping[str, Any]) -> bool:
        if (algorithm := config.get("speculators_model_type")) not in (None, "eagle3"):
            raise BuildError(
                f"{source.name} is a speculator of the type {algorithm}; ssdc reads only eagle3 "
                "and dflash in that layout"
            )
        described = f"{config.get('architectures')} {config.get('model_type')}".lower()
        if "eagle3" in described or algorithm or "draft_vocab_size" in config:
            return True
        # A config that was copied from the target has no mark. The tensors are looked at if that
        # costs no download of what may be a whole model, and opens no pickle of one.
        is_bare = not source.find("tokenizer.json")
        is_small = config.get("num_hidden_layers") == 1 or "eagle" in described
        is_here = any(map(source.is_local, checkpoint.FILES))
        if is_bare + is_small + is_here >= 2 or source.is_local("model.safetensors"):
            return "fc.weight" in checkpoint.list_tensors(source)
        shards = source.read_json(INDEX).get("weight_map") if source.is_local(INDEX) else None
        return isinstance(shards, dict) and bool(shards.keys() & {"fc.weight", "model.fc.weight"})

    @staticmethod
    def fetch(source: Source) -> None:
        checkpoint.list_tensors(source)

    def __init__(self, source: Source, target: Family, context: int) -> None:
        self.source, self._target = source, target
        self._config = config = source.read_json("config.json")
        is_here = any(map(source.is_local, checkpoint.FILES))
        tensors = checkpoint.list_tensors(source) if is_here else {}
        checkpoint.refuse_other_versions(source, tensors)
        layers = config.get("transformer_layer_config", config)
        if layers.get("num_hidden_layers") == target.dimensions.layers:  # copied from it
            layers = layers | {"num_hidden_layers": 1}
        if vocabulary := checkpoint.target_vocabulary(tensors):
            layers = layers | {"vocab_size": vocabulary}
        self._llama = checkpoint.read_layers(layers, tensors, context)
        self.dimensions = size = self._llama.dimensions
        self._target_hidden = config.get("target_hidden_size") or size.hidden
        if checkpoint.tapped_size(tensors, _count_taps(config)) == target.dimensions.hidden:
            self._target_hidden = target.dimensions.hidden
        check_target(source, self._target_hidden, size.vocabulary, target)
        self.taps = {n: f"{names.TARGET}.tap.{n}" for n in _read_taps(config, target)}
        self.features = size.hidden
        self._scored = checkpoint.scored_tokens(config, tensors) or size.vocabulary
        if not 0 < self._scored <= size.vocabulary:
            raise ValueError(f"draft_vocab_size is {self._scored}, of {size.vocabulary} tokens")
        if checkpoint.is_quantised(config, tensors):
            raise ValueError("it is quantised already; use the original, and set draft.precision")

    @property
    def parameters(self) -> int:
        return count_parameters(self.tensor_shapes())

    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        size, tapped = self.dimensions, len(self.taps) * self._target_hidden
        shapes = self._llama.tensor_shapes()
        for name in (f"model.layers.0.{projection}.weight" for projection in self._llama.qkv):
            shapes[name] = (shapes[name][0], 2 * size.hidden)
        shapes["model.layers.0.hidden_norm.weight"] = (size.hidden,)
        shapes |= {"fc.weight": (size.hidden, tapped), HEAD: (self._scored, size.hidden)}
        if self._scored < size.vocabulary:
            shapes["d2t"] = (self._scored,)
        if self._flag("norm_before_fc"):
            shapes["input_norm.weight"] = (tapped,)
        for index in range(len(self.taps) if self._flag("fc_norm") else 0):
            shapes[f"fc_norm.{index}.weight"] = (self._target_hidden,)
        return shapes

    def open_weights(self, target: Weights) -> Weights:
        tensors = checkpoint.list_tensors(self.source)
        return match_or_borrow(self.source, tensors, self.tensor_shapes(), self._target, target)

    def stages(self, layout: Layout, progress: Progress) -> list[Stage]:
        size = self.dimensions.hidden
        projection = projection_stage(self.taps, self._target_hidden, size, self._project)
        return [Stage(names.DRAFT, self._write), projection]

    def reference(self, layout: Layout, probe: Probe) -> Tensor:
        weights, tokens = probe.weights, probe.tokens.slice(1, probe.tokens.size())
        taps = [tap.slice(0, -1, axis=0) for tap in probe.taps]
        before = self._project(probe.head_ops, weights, taps)
        hidden = self._advance(probe.ops, weights, tokens, before)
        return self._head(probe.head_ops, weights, hidden)[0]

    def _write(self, graph: Graph, layout: Layout, weights: Weights) -> None:
        tokens = layout.read_tokens(graph)
        # No features come before the first token, so the head was trained without it.
        ops = layout.attending(graph, hide_first=True)
        hidden = self._advance(
            ops, weights, tokens, read_features(graph, layout, self.dimensions.hidden)
        )
        head_ops = layout.operations(graph, head=True)
        logits, states = self._head(head_ops, weights, layout.wanted_rows(hidden))
        layout.write_logits(logits)
        graph.output(names.DRAFT_STATES, states, ["rows", self.dimensions.hidden])

    def _project(self, ops: Operations, weights: Weights, taps: Sequence[Tensor]) -> Tensor:
        """The features that the target's tapped layers leave for the next token."""
        norm = self._llama.norm
        if self._flag("fc_norm"):
            taps = [norm(ops, tap, weights[f"fc_norm.{n}.weight"]) for n, tap in enumerate(taps)]
        x = concatenate(taps)
        if self._flag("norm_before_fc"):
            x = norm(ops, x, weights["input_norm.weight"])
        return ops.linear(x, [weights["fc.weight"]])

    def _advance(self, ops: Operations, weights: Weights, tokens: Tensor, before: Tensor) -> Tensor:
        llama, layer = self._llama, Layer(ops, weights, 0)
        embedded = llama.layer_norm(layer, llama.embed(ops, weights, tokens), "input_layernorm")
        normed = llama.layer_norm(layer, before, "hidden_norm")
        residual = normed if self._flag("norm_before_residual") else before
        hidden = residual + llama.attend(layer, concatenate([embedded, normed]))
        x = llama.layer_norm(layer, hidden, "post_attention_layernorm")
        hidden = hidden + llama.feed_forward(layer, x)
        for index in range(1, self.dimensions.layers):
            hidden = llama.layer(ops, weights, index, hidden)
        return hidden

    def _head(self, ops: Operations, weights: Weights, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """Logits over the target's vocabulary, and the features for each token's children."""
        normed = self._llama.final_norm(ops, weights, hidden)
        logits = ops.linear(normed, [weights[HEAD]]).cast(FLOAT)
        if "d2t" in weights:
            size = self.dimensions.vocabulary
            logits = spread(logits, own_columns(self.source, weights["d2t"], size), size)
        return logits, (normed if self._flag("norm_output") else hidden).cast(FLOAT)

    def _flag(self, key: str) -> bool:
        return bool(self._config.get(key, (self._config.get("eagle_config") or {}).get(key)))


def _count_taps(config: Mapping[str, Any]) -> int:
    return len(config.get(_TAPS) or (config.get("eagle_config") or {}).get(_TAPS) or range(3))


def _read_taps(config: Mapping[str, Any], target: Family) -> tuple[int, ...]:
    """The layers whose inputs are read. Under `eagle_config`, a number means that one's output."""
    layers, nested = target.dimensions.layers, config.get("eagle_config") or {}
    if nested.get("use_aux_hidden_state") is False:
        raise ValueError("use_aux_hidden_state is false, which is not supported")
    stated = config.get(_TAPS) or [layer + 1 for layer in nested.get(_TAPS) or ()]
    taps = tuple(sorted(stated or (2, layers // 2, layers - 3)))
    if len({*taps}) < len(taps) or not {*taps} <= {*range(layers)}:
        raise ValueError(
            f"it reads the inputs of the layers {list(taps)}, and the target has {layers} layers"
        )
    return taps
