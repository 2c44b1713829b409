"""Making this process look as if it were on a machine with, or without, a GPU."""

import sys

from ssdc.engines import trial
from ssdc_runtime.backends.cuda import Driver
from standins.cuda import StandInDriver


def install_gpu(monkeypatch, version=None, **gpu):
    """Gives the TensorRT stand-in, whose `driver` is the GPU's. No other TensorRT is left."""
    from standins.tensorrt import StandInTensorRt  # which needs TensorRT-RTX

    driver = StandInDriver(**gpu)
    trt = StandInTensorRt(driver, *([version] if version else []))
    modules = {"tensorrt": None, "tensorrt_rtx": None}
    for name, module in (modules | {trt.__name__: trt}).items():
        monkeypatch.setitem(sys.modules, name, module)
    _use(monkeypatch, driver)
    # A child process would not see the stand-ins. tests/compiler/test_attention.py has real trials.
    monkeypatch.setattr(trial, "try_in_child", lambda layout, gpu: 1.0)
    return trt


def remove_gpus(monkeypatch):
    _use(monkeypatch, StandInDriver(count=0))


def _use(monkeypatch, driver):
    monkeypatch.setattr(Driver.__init__, "__defaults__", (driver.library,))
