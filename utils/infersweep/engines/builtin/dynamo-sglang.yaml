# SGLang workers behind Dynamo. They take SGLang's own flags.
extends: sglang
command: [python3, -m, dynamo.sglang]
multi-node:
  router: dynamo
