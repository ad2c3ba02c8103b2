# SGLang workers behind SGLang's own router.
extends: sglang
dialect: {metrics-path: null}  # the router's are on another port
multi-node:
  router: sglang-router
