"""The engines that compare.py measures, behind one interface."""

import ssdc_runtime  # noqa: F401 (it turns off ONNX Runtime's telemetry before a peer loads that)
