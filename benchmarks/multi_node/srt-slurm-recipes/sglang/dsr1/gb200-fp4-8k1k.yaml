# Untuned starting points. `base` is for latency: one prefill tray and two decode trays.
base:
  name: dsr1-fp4-gb200-8k1k
  model:
    path: dsr1-fp4
    container: lmsysorg/sglang:v0.5.17-cu130
    precision: fp4
  resources:
    gpu_type: gb200
    gpus_per_node: 4
    prefill_nodes: 1
    prefill_workers: 1
    gpus_per_prefill: 4
    decode_nodes: 2
    decode_workers: 2
    gpus_per_decode: 4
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
          served-model-name: nvidia/DeepSeek-R1-0528-NVFP4-v2
          trust-remote-code: true
          tensor-parallel-size: 4
          context-length: 9472
          kv-cache-dtype: fp8_e4m3
          quantization: modelopt_fp4
          attention-backend: trtllm_mla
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
    concurrencies: "4x16x64"
    req_rate: inf
  telemetry:
    enabled: true
    default_frequency: 1.0
    dcgm_exporter:
      container_image: dcgm-exporter
      port: 9401

# For throughput: four prefill trays, and one decode worker whose experts spread over four more.
override_wide:
  resources: {prefill_nodes: 4, prefill_workers: 4, decode_nodes: 4, decode_workers: 1, gpus_per_decode: 16}
  backend:
    sglang_config:
      prefill:
        data-parallel-size: 4
        expert-parallel-size: 4
        enable-dp-attention: true
      decode:
        tensor-parallel-size: 16
        data-parallel-size: 16
        expert-parallel-size: 16
        enable-dp-attention: true
        max-running-requests: 1024
  benchmark: {concurrencies: "512x1024"}
