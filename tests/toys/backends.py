"""The real CPU backend, with ways to watch it and to make it misbehave."""

import numpy as np

from ssdc_runtime.backends.onnx_runtime import OnnxRuntimeBackend


class WatchedBackend(OnnxRuntimeBackend):
    """Calls `before` and `after` with each step's calls, and passes writes through `tamper`."""

    def __init__(self, tamper=None):
        super().__init__(threads=1)
        self.tamper = tamper or {}
        self.sizes, self.calls, self.ran = {}, {}, []

    def allocate(self, buffer, size):
        super().allocate(buffer, size)
        self.sizes[buffer] = size

    def prepare(self, calls):
        step = super().prepare(calls)
        self.calls[step] = calls
        return step

    def write(self, buffer, offset, data):
        super().write(buffer, offset, self.tamper.get(buffer, bytes)(data))

    def run(self, step):
        self.before(self.calls[step])
        super().run(step)
        self.ran += [call.graph for call in self.calls[step]]
        self.after(self.calls[step])

    def before(self, calls):
        pass

    def after(self, calls):
        pass

    def array(self, binding):
        dtype = {"fp32": np.float32, "int32": np.int32}[binding.dtype.name]
        data = self.read(binding.buffer, 0, 4 * int(np.prod(binding.shape)))
        return np.frombuffer(data, dtype).reshape(binding.shape)

    def poison(self, part):
        """Fill with NaN every buffer that has `part` in its name."""
        for buffer, size in self.sizes.items():
            if part in buffer:
                self.write(buffer, 0, b"\xff" * size)


class AuditedBackend(WatchedBackend):
    """Shadows the caches, and checks that each token sees exactly one whole sequence.

    A shadow row holds the sequence that ends at that row's token. So a token's visible rows must
    be the beginnings of one sequence, of every length up to its position.
    """

    def __init__(self):
        super().__init__()
        self.shadow = {"target": {}, "draft": {}}
        self.scored = []  # (role, sequence, logits) for each row of logits

    def after(self, calls):
        for call in calls:
            if call.graph.split(".")[0] not in ("target", "draft", "compact"):
                continue
            role = call.graph.removeprefix("compact.").split(".")[0]
            ports = {
                port.buffer.removeprefix(f"{role}."): port for port in call.inputs + call.outputs
            }
            if "sources" in ports:
                self._compact(role, ports)
            else:
                self._decode(role, ports)

    def _decode(self, role, ports):
        tokens, positions, prefix, paths, (start,), wanted = (
            self.array(ports[name]).tolist()
            for name in ("tokens", "positions", "prefix", "paths", "start", "wanted")
        )
        assert start + len(tokens) <= ports["cache.0.key"].shape[2]
        shadow, sequences = self.shadow[role], []
        for index, token in enumerate(tokens):
            visible = sorted({*range(prefix[index][0]), *paths[index]})
            own = visible.pop()
            assert start <= own <= start + index  # an earlier row only if this one is padding
            history = shadow[visible[-1]] if visible else ()
            assert [shadow[row] for row in visible] == [
                history[: n + 1] for n in range(len(history))
            ]
            assert positions[index] == len(history)
            sequences.append((*history, token))
            shadow[start + index] = sequences[-1]
        logits = self.array(ports["logits"])
        self.scored += [(role, sequences[index], logits[row]) for row, index in enumerate(wanted)]

    def _compact(self, role, ports):
        sources, (destination,) = (
            self.array(ports[name]).tolist() for name in ("sources", "destination")
        )
        assert destination + len(sources) <= ports["cache.0.key"].shape[2]
        shadow = self.shadow[role]
        shadow |= {destination + index: shadow[row] for index, row in enumerate(sources)}
