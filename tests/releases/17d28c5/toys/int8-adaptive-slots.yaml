target: {model: target, precision: int8}
draft: {model: draft, precision: int8}
context: 96
platform: cpu
slots: 3
