"""The engines that compare.py measures, behind one interface."""

import os

# Usage reports are off before a peer is loaded, here and in the converters that are started.
# Older releases of OpenVINO's reporter know CI, but not its own switch.
os.environ |= {
    "CI": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "NNCF_CI": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}
