target: {model: target, precision: fp32}
draft: {model: eagle3, kind: eagle3, precision: fp32}
context: 96
platform: cpu
slots: 2
