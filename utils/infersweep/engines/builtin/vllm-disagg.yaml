# vLLM workers behind vllm-router.
extends: vllm
dialect: {metrics-path: null}  # the router's are on another port
multi-node:
  router: vllm-router
