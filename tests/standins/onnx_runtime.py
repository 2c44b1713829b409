"""onnxruntime-gpu: the real CPU provider, behind the CUDA provider's name and on its stream."""

from types import SimpleNamespace

import onnxruntime as real

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


class StandInOnnxRuntime:
    __name__, __version__ = "onnxruntime", real.__version__
    RunOptions, SessionOptions = real.RunOptions, real.SessionOptions

    def __init__(self, driver):
        self.driver = driver
        self.starts = True  # whether the provider finds its libraries
        self.lacks = set()  # operators that it leaves to the CPU

    def get_available_providers(self):
        return [CUDA, CPU]

    def preload_dlls(self):
        pass

    def InferenceSession(self, path_or_bytes, sess_options, providers, **kwargs):
        ((provider, options),) = providers
        assert (provider, kwargs) == (CUDA, {"enable_fallback": 0})
        return Session(self, real.InferenceSession(path_or_bytes, sess_options), options)


class Session:
    def __init__(self, library, session, options):
        self._library, self._session = library, session
        self._device, self._stream = options["device_id"], options["user_compute_stream"]

    def get_providers(self):
        return [CUDA, CPU] if self._library.starts else [CPU]

    def get_provider_graph_assignment_info(self):
        return [
            SimpleNamespace(
                ep_name=CPU if node.op_type in self._library.lacks else CUDA,
                get_nodes=lambda node=node: [node],
            )
            for part in self._session.get_provider_graph_assignment_info()
            if part.ep_name == CPU
            for node in part.get_nodes()
        ]

    def io_binding(self):
        binding = self._session.io_binding()

        def on_the_device(bind):
            def checked(name, device_type, device_id, element_type, shape, buffer_ptr):
                assert (device_type, device_id) == ("cuda", self._device)
                self._library.driver.check_range(buffer_ptr, 1, device_id)
                bind(name, "cpu", 0, element_type, shape, buffer_ptr)

            return checked

        return SimpleNamespace(
            real=binding,
            bind_input=on_the_device(binding.bind_input),
            bind_output=on_the_device(binding.bind_output),
        )

    def run_with_iobinding(self, iobinding, run_options):
        self._library.driver.enqueue(
            self._stream, lambda: self._session.run_with_iobinding(iobinding.real)
        )
