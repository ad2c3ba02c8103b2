# The causes of failure that every engine shares: those of PyTorch, NCCL, the Hugging Face Hub, argument parsers and
# the kernel. An engine's `failures` section adds its own patterns, and advice in its own flags.
unknown_flag:
  summary: the engine refuses a flag
  patterns:
    - 'error: (unrecognized arguments|ambiguous option|argument -\S+: |the following arguments are required)'
    - 'No such option'
    - 'Error: Invalid value for .-'
  advice: correct the flag in the recipe; `infersweep check` names the nearest one where it knows the image's release
shared_memory_full:
  summary: /dev/shm is full
  patterns:
    - '(/dev/shm|[Ss]hared memory).*(No space left|Errno 28)'
    - '(No space left|Errno 28|Insufficient space).*/dev/shm'
    - 'Error while creating shared memory segment'
    - 'failed to extend /dev/shm'
    - '\bBus error\b'
  advice: remove old files from /dev/shm or enlarge it (`mount -o remount,size=...`); with KV offload, lower `dram-utilization`
disk_full:
  summary: a disk is full
  patterns: ['No space left on device', 'Disk quota exceeded']
  advice: free room on the disk of the model cache and of /tmp, or move the fleet's `hf-cache`
host_out_of_memory:
  summary: out of host memory
  patterns:
    - 'Cannot allocate memory'
    - "DefaultCPUAllocator: (can't allocate|not enough) memory"
    - 'std::bad_alloc'
    - '(cuda|hip)Host(Register|Alloc|Malloc).*out of memory'
    - '\bMemoryError\b'
    - 'oom[-_]kill'
    - 'srun: error: .*Out Of Memory'
  advice: lower `dram-utilization` or other use of the host's memory, or give the job more of it
gpu_out_of_memory:
  summary: out of GPU memory
  patterns:
    - 'OutOfMemory'
    - '(?i)out of memory|failed to allocate(?! resources)|not enough memory|no available memory'
    - '(cuda|hip)ErrorOutOfMemory|CUDA_ERROR_OUT_OF_MEMORY|CUBLAS_STATUS_ALLOC_FAILED'
  advice: raise `tp`, take a smaller precision, or shorten the context
model_gated:
  summary: the model is gated
  patterns: ['GatedRepoError', '(?i)access (a )?gated repo', 'Access to model \S+ is restricted']
  advice: accept the model's terms on Hugging Face, and export that account's HF_TOKEN on the runner
model_missing:
  summary: the model was not found
  patterns:
    - '(Repository|Revision|LocalEntry)NotFoundError'
    - 'HFValidationError'
    - 'is not a local folder and is not a valid model identifier'
    - "couldn't connect to .https://huggingface"
  advice: check the config's `model` and the recipe's `weights`; a private model needs HF_TOKEN, and an offline host needs it in `hf-cache`
context_too_long:
  summary: the context is too long
  advice: shorten `isl` and `osl`, or lower `max_model_len` in a recipe's `vars`
port_in_use:
  summary: a port is taken
  patterns: ['(?i)address already in use', 'EADDRINUSE']
  advice: run again, which takes new ports; if a recipe fixes a port, stop the process that holds it
nccl_error:
  summary: NCCL failed
  patterns:
    - '[NR]CCL error'
    - 'nccl(System|Internal|UnhandledCuda|Remote)Error|ncclInvalidUsage'
    - 'Watchdog caught collective operation timeout'
  advice: set NCCL_DEBUG=INFO in a recipe's `env`, and check the links between the GPUs, NCCL_SOCKET_IFNAME and the limit on locked memory
program_missing:
  summary: the engine is not installed there
  patterns:
    - '^cannot start \S+: No such file'
    - 'exec:? \S+( failed: No such file|: not found|: executable file not found)'
    - '^env: \S+: No such file'
    - '^\S*python[\d.]*: (No module named|Error while finding module)'
  advice: check that the image or the host holds the engine, and the router if the config names one
worker_died:
  summary: a worker process died
  symptom: true
  patterns: ['died unexpectedly', 'Segmentation fault', 'Fatal Python error']
  advice: if the log shows no error before this, the kernel may have killed it for want of memory; see `dmesg`
engine_error:
  summary: the engine reported an error
  symptom: true
  patterns: ['(^|[\]):] )([\w.]*\wError|[\w.]*Exception): ', '^(\S+: )?([Ee]rror|[Ff]atal)\b.*: ']
  advice: read the log from there on
