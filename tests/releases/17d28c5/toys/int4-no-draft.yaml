target: {model: target, precision: int4}
context: 96
platform: cpu
