# An untuned starting point: one prefill node and two decode nodes.
name: dsr1-fp8-h200-8k1k
model:
  path: dsr1-fp8
  container: lmsysorg/sglang:v0.5.17-cu130
  precision: fp8
resources:
  gpu_type: h200
  gpus_per_node: 8
  prefill_nodes: 1
  prefill_workers: 1
  gpus_per_prefill: 8
  decode_nodes: 2
  decode_workers: 2
  gpus_per_decode: 8
dynamo:
  version: "1.5.0"  # installed into the image; the default, 0.8.0, cannot import this SGLang
frontend:
  type: dynamo
  enable_multiple_frontends: false
backend:
  type: sglang
  sglang_config:
    prefill:
      <<: &both
        served-model-name: deepseek-ai/DeepSeek-R1-0528
        trust-remote-code: true
        tensor-parallel-size: 8
        context-length: 9472
        kv-cache-dtype: fp8_e4m3
        disable-radix-cache: true
        disaggregation-transfer-backend: nixl
      disaggregation-mode: prefill
      chunked-prefill-size: 32768
      mem-fraction-static: 0.8
    decode:
      <<: *both
      disaggregation-mode: decode
      mem-fraction-static: 0.85
      max-running-requests: 128
benchmark:
  type: sa-bench
  isl: 8192
  osl: 1024
  concurrencies: "8x16x32x64"
  req_rate: inf
telemetry:
  enabled: true
  default_frequency: 1.0
  dcgm_exporter:
    container_image: dcgm-exporter
    port: 9401
