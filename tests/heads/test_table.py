"""A drafter is one class and a row in the table."""

from typing import get_args

import ssdc
from ssdc.decoder.network import Stage
from ssdc.drafters import DRAFTERS
from ssdc.drafters.drafter import Drafter
from ssdc.drafters.heads import read_features
from ssdc.recipe.values import KindName
from ssdc_runtime import names
from toys import checkpoints


class Echo(Drafter):
    """Puts the target's features through an output matrix."""

    kind = "echo"
    has_caches = False

    @staticmethod
    def detect(source, config):
        return "echo" in config

    def __init__(self, source, target, context):
        self.source, self.dimensions, self._target = source, target.dimensions, target
        self.taps = {self.dimensions.layers: names.TARGET_FEATURES}
        self.features = self.dimensions.hidden

    def tensor_shapes(self):
        return {"output": (self.dimensions.vocabulary, self.dimensions.hidden)}

    def open_weights(self, target):
        return {"output": self._target.head_weight(target)}

    def stages(self, layout, progress):
        def write(graph, layout, weights):
            features = layout.wanted_rows(read_features(graph, layout, self.features))
            layout.write_logits(layout.operations(graph).linear(features, [weights["output"]]))

        return [Stage(names.DRAFT, write)]

    def reference(self, layout, probe):
        return probe.ops.linear(probe.taps[0].slice(0, -1, axis=0), [probe.weights["output"]])


def test_a_recipe_may_name_every_drafter():
    assert get_args(KindName) == tuple(DRAFTERS)


def test_a_new_row_is_detected_and_planned(tmp_path, base, monkeypatch):
    monkeypatch.setitem(DRAFTERS, Echo.kind, Echo)
    recipe = checkpoints.write_recipe(tmp_path, base)
    alone = ssdc.plan(recipe)
    (tmp_path / "echo").mkdir()
    (tmp_path / "echo/config.json").write_text('{"echo": true}')
    recipe.write_text(recipe.read_text() + "draft: echo")
    plan = ssdc.plan(recipe)
    assert plan["models"]["draft"]["kind"] == "echo"
    assert plan["memory"]["caches"] == alone["memory"]["caches"]
    assert plan["memory"]["weights"] > alone["memory"]["weights"]
