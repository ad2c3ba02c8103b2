# Every reason code, by group, with its cause and its cure. `make docs` turns this into docs/reference/reasons.md.
# The causes that a server's log can show are in engines/builtin/common/failures.yaml.

launch:
  launch_refused:
    cause: The job cannot run as labelled. A GPU is busy, the label or the model is wrong, a port or a program is missing, the engine cannot express a setting, or the image's release lacks a flag.
    cure: Do what the detail says. `infersweep check` and `infersweep doctor` find most of these beforehand.
  point_refused:
    cause: A request cannot fit the context, the tokenizer is missing, or a data set or task file is faulty.
    cure: Correct what the detail names, or raise `max_model_len` in a recipe's `vars`.
  engine_exited:
    cause: A server ended. At the boot this fails the job. During a point it fails that point, and the engine boots once more for the rest.
    cure: Follow the reason's `advice`, and read the log at its `log_line`.
  boot_timeout:
    cause: The server was not ready within `boot-timeout-s`.
    cure: Read the end of `server.log`. If it was still downloading or compiling, raise `boot-timeout-s` in a recipe.
  endpoint_unreachable:
    cause: The `--endpoint` does not answer.
    cure: Start the server first, and check the address.
  endpoint_refused:
    cause: The `--endpoint` refuses our requests.
    cure: Export its key as `OPENAI_API_KEY`. For plain HTTP to another host, set `OPENAI_BASE_URL` too.
  not_measured:
    cause: The engine died or hung twice before this point's turn.
    cure: Cure the earlier points' reasons, and run again with `--resume`.
  measurement_failed:
    cause: The client could not measure the point.
    cure: Correct what the detail names, and run again with `--resume`.
  missing:
    cause: The point is planned, and has no result.
    cure: Run again with `--resume`. On GitHub, re-run the failed jobs.
  skipped:
    cause: The point was not worth measuring, as under `--frontier-only`. This is no failure.
    cure: To measure it, run again with `--resume` and without that flag.
  power_invalid:
    cause: Power was required, and the point's power figures are void.
    cure: Read the reasons in its `power_validation_*.json`.

server:
  killed:
    cause: It ended by SIGKILL and logged no error, as when the kernel runs out of memory. This cause has no `log_line`.
    cure: Look in `dmesg`, and give the job more host memory.

invalid:
  requests_failed:
    cause: Over 5% of the requests failed, or 10% in a replay. A replay ends early once 100 have failed, if they are the majority. In a script's result, a reply below the shortest length counts as failed.
    cure: Look up the cause that the detail counts, under "Failed requests".
  nothing_completed:
    cause: No reply ended in the time that was measured.
    cure: Measure for longer, or lower the load.
  server_died:
    cause: The engine, or one of its workers, ended during the point.
    cure: Read `server.log`. Lack of memory under load is the usual cause.
  server_hung:
    cause: In a replay, a request stalled while no other completed. Or the replay ended in mid-reply, and no token had come for the grace time and for twice the slowest TTFT.
    cure: Read `server.log`. If the server is only very slow, raise `idle-timeout-s`.
  server_changed:
    cause: Replies named two models, the server's process was replaced, or it went away and one answered again.
    cure: Leave the server alone while it is measured, and measure again.
  server_drifted:
    cause: In a closed loop, TPOT or E2EL in one quarter of the requests was over 2.5 times that in another, even between their nearest quartiles. The opening wave and the drain do not count.
    cure: Look for other load on the machine, for throttling, or for too short a warm-up.
  window_stalled:
    cause: Requests that hung, fell silent or trickled cost over 5% of the time, and at least 2 s (0.25 s where they failed). In a replay, a request that was answered in the end gets five times the usual allowance, since it may have missed the cache.
    cure: Read the server's log. If it compiles on first use, warm it up for longer.
  window_too_short:
    cause: There were too few requests to keep three quarters of a closed loop's slots busy. Or a steady run ended before one whole request ran under the full load.
    cure: Allow more requests or more time.
  text_missing:
    cause: Under the steady method, over 5% of the replies had no text, so their tokens cannot be placed in time.
    cure: Make the server stream its text, or use `--method classic`.
  usage_missing:
    cause: A reply had no `usage`, so its tokens cannot be counted.
    cure: Use a server, and a gateway, that honour `stream_options.include_usage`.
  usage_mismatch:
    cause: Over 5% more chunks with text came than `usage` counts tokens. Or, in a quarter of a sample of replies, `usage` counts far more than their text and chunks can hold.
    cure: Check the server, and any gateway that rewrites its stream.
  outputs_too_long:
    cause: By `usage`, the replies held over 5% more tokens than their requests allowed.
    cure: Check that the server honours the request's limit, and how it counts.
  output_degenerate:
    cause: Most sampled replies were nothing but `!`, or most images were black, as from an engine that computes NaN.
    cure: Check the precision and the kernels. For the dummy weights of an LLM, give `bench` the flag `--random-weights`.
  prompt_tokens_mismatch:
    cause: The server's mean prompt count differs from ours by more than 10% plus 32 tokens. A chat route may add 128 for its template, and token ids may lose 5% or 32.
    cure: Name the server's own tokenizer, and check that the server does not cut prompts.
  prefix_cache_hits:
    cause: Over 5% of the prompt tokens were cached, beyond what the prompts and the chat template share, and nobody asked for that. The share comes from `usage`, else from vLLM's or SGLang's metrics. A server with neither is not checked.
    cure: "Change `--seed`, or set `prefix-cache: false` in a recipe. If you want the hits, set it to true, or give `bench` the flag `--allow-prefix-cache`."
  foreign_traffic:
    cause: The server generated over 10% more tokens than our requests can explain. Or, for most of the time, an endpoint held more requests than we had sent.
    cure: Stop its other clients, or measure a server of your own.
  stream_buffered:
    cause: Most replies arrived in one burst, or in batches of chunks.
    cure: Turn off response buffering in the router or proxy.
  client_limited:
    cause: >-
      The client did not deliver or time the load. One of these holds, by the row's `client` object.
      (1) `queue_share` is over 5%.
      (2) `send_lag_share` is over 5%, and a worker was saturated (busy for 80% of the run and for a second), the mean lag is over 50 ms, or the longest is over 1 s.
      (3) `send_lag_share` is over 50% in a run of 5 s or more.
      (4) A worker was saturated or paused (kept from running for 45% of the run), `merged_share` is over 50% or `first_merged_share` over 5%, and `mean_gap_ms` is 0.2 or more.
    cure: Give the client more cores and `--workers`. In an open loop, raise or remove the limit on concurrency.
  warmup_failed:
    cause: In a replay, a warm-up request failed, or the warm-up ran out of time.
    cure: Read the detail and `server.log`, or raise the recipe's `agentic.warmup-timeout-s`.
  context_overflow:
    cause: The server found over 1% of a replay's requests too long.
    cure: Give the server the model's full context, or use shorter traces.
  acceptance_not_forced:
    cause: In a replay, the server's metrics show speculative decoding, and the config does not say so.
    cure: Set `spec-decoding` in the config, and `acceptance_length` in a recipe's `vars`.

warning:
  requests_failed:
    cause: Some requests failed, within the limit.
    cure: Look up the cause that the detail counts, under "Failed requests".
  warmup_failed:
    cause: Requests failed in the warm-up.
    cure: Read `server.log`. The server may say that it is healthy too early.
  chunks_merged:
    cause: Over 10% of the chunks were read together, which blurs the percentiles of ITL.
    cure: If you need ITL, give the client more cores and `--workers`.
  text_missing:
    cause: Over 5% of the replies had tokens but no text, so TTFT and TPOT leave them out.
    cure: Make the server stream its text. Random weights may give only special tokens.
  not_settled:
    cause: A steady point's speed was still changing when its requests ran out. Its figures are those of the last part.
    cure: Look for throttling or other load, or allow more requests.
  imprecise:
    cause: A steady point's requests ran out before its interval was within `--max-error-pct`.
    cure: Allow more requests, with `--num-prompts` or a recipe's `requests-per-conc`.
  queue_growing:
    cause: An open loop sent more than the server finished, so its latencies grow with the length of the run.
    cure: Lower the rate. `infersweep capacity` finds the highest one that holds.
  entries_skipped:
    cause: Lines of a data set were left out, because they were too long or had no tokens.
    cure: To keep the long ones, raise the server's context.
  sessions_skipped:
    cause: A replay left out sessions that do not fit the context.
    cure: To keep them, raise the server's context.
  lengths_estimated:
    cause: There was no tokenizer, so a recorded reply was taken to have one token for each 4 bytes.
    cure: Name one with `--tokenizer`.
  speculation_without_template:
    cause: Drafts are accepted more often after bare random prompts than after real ones.
    cure: Use the chat template, or real prompts.
  requests_uncounted:
    cause: A script's result has no `num_prompts` and `completed`, so failed requests cannot be seen.
    cure: Let the script use a client that writes both, such as `infersweep bench`.
  conc_differs:
    cause: A script ran its recipe's concurrency, and not the row's. The result is published under the one that ran.
    cure: Make the config and the recipe agree. `infersweep check` names the difference.

request:
  http_status:
    cause: The status was not 200.
    cure: Read the server's message in the detail. 400 often means that the context is too short, and 401 that a key is missing.
  connection:
    cause: No response came. The connection was refused or reset, or the certificate is not trusted.
    cure: Check that the server runs. Name a private authority in `SSL_CERT_FILE`.
  cut_stream:
    cause: The response broke off, or ended with neither a finish reason nor `[DONE]`.
    cure: Read the server's log, and check the time limits of any proxy.
  error_event:
    cause: The stream held an error, or the finish reason was `error` or `abort`.
    cure: Read the server's log.
  malformed_stream:
    cause: The response was not HTTP or not an event stream, held an event that is no completion chunk, or passed a size limit.
    cure: Check the address and the route.
  short_output:
    cause: No token came. Or fewer came than were asked for, where the length was forced or the finish reason is `length`.
    cure: Raise the server's context. If the server cannot force a length, give `bench` the flag `--no-ignore-eos`.
  bad_images:
    cause: The reply has another number of images than was asked for, another size, or no whole PNG, JPEG or WebP.
    cure: Read the detail. Many models round a size to a multiple of 16, and some servers make at most 10 images a request.
  stall:
    cause: No byte came for the idle timeout (600 s), or only keep-alives came for ten times as long.
    cure: Read the server's log. If its queue is that long on purpose, raise `idle-timeout-s`.
  abandoned:
    cause: The run ended first, because the server died or two whole waves of requests stalled in a row.
    cure: Cure the point's other reasons.

external:
  delegate_failed:
    cause: A site's script or srt-slurm failed, or left nothing. A ladder that broke off keeps its finished points.
    cure: Follow the reason's `advice`, and read the logs in the job's folder.
  result_missing:
    cause: No file states this concurrency.
    cure: Make the script write a result for each concurrency, under `$RESULT_FILENAME`.
  result_malformed:
    cause: Throughputs are absent, the figures contradict each other, or two files claim the concurrency.
    cure: Read the client's log, and make the script leave one whole result for each point.
  topology_mismatch:
    cause: The GPUs in a multi-node file's name are not the row's.
    cure: Make the config and the script agree.
  label_mismatch:
    cause: The result has another model or other lengths than the row.
    cure: Make the script's client use the config's model and lengths.
  replay_cancelled:
    cause: AIPerf's replay was interrupted before its time was up.
    cure: Measure again.
  cancelled:
    cause: AIPerf's benchmark was interrupted.
    cure: Measure again.
  failed:
    cause: Another harness's row reports a failed benchmark.
    cure: Measure again.
  invalid:
    cause: A row is marked invalid, and gives no reason.
    cure: Read the run that it came from, or measure again.
  impossible_figure:
    cause: A row has a figure that no measurement can give, such as a negative one.
    cure: Correct the figure that the detail names, and check its unit.
  nothing_measured:
    cause: A row has no throughput or latency above zero.
    cure: Check the names of the file's columns, or measure again.

eval:
  score_below_threshold:
    cause: The score is under its threshold.
    cure: Look at the row's counts. If many answers are `truncated`, raise `max-tokens`. Otherwise suspect the engine or its flags.
  score_missing:
    cause: A score that the task promises is absent, or is no number.
    cure: Read the harness's log in the job's folder.
  answers_errored:
    cause: Over 5% of the answers never came, or enough that the score could lie on either side of its threshold. The score is void.
    cure: Read `server.log`, or raise the recipe's `evals.timeout-s`.
  answers_truncated:
    cause: The score could lie on either side of its threshold, because a context shorter than 8k1k's cut answers off. The score is void.
    cure: Raise `max_model_len` in a recipe's `vars`, or accept the limit by setting `evals.max-tokens`.

trial:
  out_of_memory:
    cause: The trial's engine ran out of GPU or host memory.
    cure: Nothing, for a candidate. For the baseline, raise `tp` or shorten the context.
  timed_out:
    cause: The trial took far longer than the others, or the budget ran out.
    cure: Read the trial's `server.log`, or resume with a larger budget.
  kernel_check_failed:
    cause: The task's `kernel.command` failed with the patch, and passed without it.
    cure: Read `task.log` in the trial's folder, and correct the patch.
  objective_missing:
    cause: The task's objective was not measured, as happens to energy where power is void.
    cure: Choose another objective, or cure what keeps it from being measured.

power:
  window_too_short:
    cause: The window lasts under 1 s, holds under five readings, or has edges that could put the energy over 5% off.
    cure: Measure more requests, or for longer.
  energy_cross_check_failed:
    cause: A GPU's energy counter and its power samples disagree.
    cure: Measure again. If it happens again, suspect that board or its driver.
  telemetry_file_missing:
    cause: There is no power log, as on a host with no GPU driver, or with `--endpoint`.
    cure: Let infersweep start the engine, on a host where `infersweep doctor` shows power sensors.
  telemetry_file_empty: &unreadable
    cause: The power log is empty, or cannot be read.
    cure: Check that the sampler ran, and that its disk has room.
  telemetry_file_unreadable: *unreadable
  timestamp_column_missing: &column
    cause: The power log lacks that column.
    cure: Log a time, a power and a GPU, as `nvidia-smi --query-gpu=timestamp,index,power.draw --format=csv` does.
  power_column_missing: *column
  gpu_identity_column_missing: *column
  invalid_timestamp_sample:
    cause: A time in the power log cannot be read.
    cure: Look at the line that the detail names, and let only one sampler write the log.
  invalid_power_sample: &sample
    cause: Within 3 s of the window, a reading is missing or negative, or names no GPU. Or every reading is 0.
    cure: Check the board's sensors with `infersweep doctor`.
  gpu_identity_missing: *sample
  no_usable_power_samples: &coverage
    cause: The samples do not cover the window. None lies within 3 s of it, or a GPU has under two, none beyond an edge, or a gap of over 3 s.
    cure: Keep the sampler running from before the load until after it, and make the nodes' clocks agree.
  insufficient_power_samples: *coverage
  benchmark_window_not_bracketed: *coverage
  sampling_gap_exceeded: *coverage
  expected_gpu_count_mismatch:
    cause: The log has more or fewer GPUs than the deployment.
    cure: Log only the job's GPUs, or name them in `CUDA_VISIBLE_DEVICES`.
  topology_env_mismatch:
    cause: The GPUs' roles are not the deployment's.
    cure: Make the row's workers and the recipe's agree.
  invalid_benchmark_result: &raw
    cause: The raw result is unusable, has no start, end and duration, or has a count that is not a positive integer.
    cure: Cure the point's own reasons, or use a client that writes these, such as `infersweep bench`.
  invalid_benchmark_window: *raw
  invalid_successful_query_count: *raw
  invalid_input_token_count: *raw
  invalid_output_token_count: *raw
  benchmark_duration_mismatch:
    cause: The wall clock and the client's duration differ by over 0.5 s and over 1%.
    cure: Keep the host's clock from being set during a run, and measure again.
  power_artifacts_missing: &package
    cause: There is no `dcgm-power` package to read.
    cure: Turn on power telemetry in the srt-slurm recipe, and check `POWER_ARTIFACT_DIR`.
  manifest_missing: *package
  manifest_malformed: *package
  producer_pin_missing: &pin
    cause: The package does not come from the pinned srt-slurm.
    cure: Set the fleet's `POWER_SRT_SLURM_PIN`, or `POWER_PRODUCER_SHA`, to the commit that runs.
  producer_commit_mismatch: *pin
  package_recompute_invalid: &faulty
    cause: The package's files are faulty, or contradict its manifest.
    cure: Read `failures` in the audit, and measure again.
  producer_verdict_mismatch: *faulty
  window_for_result_missing: &window
    cause: The package has no window of exactly this result.
    cure: Keep the results and the package of one job together and unchanged, and check `POWER_RESULT_ROOT`.
  measurement_window_result_missing: *window
  measurement_window_result_mismatch: *window
  result_content_mismatch: *window
  non_finite_power_metric:
    cause: The readings overflow.
    cure: Look for absurd readings in the power log.
  aggregate_result_unwritable:
    cause: The row cannot be written.
    cure: Check the folder's permissions and its free room.
  aggregation_internal_error:
    cause: This is a fault in infersweep.
    cure: Report it, with the audit's `internal_error`.

# A cure here follows the word "try". An engine's `tuning.advice` replaces it.
finding:
  kv_pressure:
    cause: The engine preempted 2% of the requests, and at least two. Or requests queued while the KV cache was over 90% full.
    cure: more memory for the KV cache, a smaller KV precision, more GPUs, or less load
  queueing:
    cause: In most steps, over 15% of the engine's requests waited, although the KV cache had room.
    cure: a higher limit on the requests that the engine runs at once, or less load
  frontend_bound:
    cause: Over 30% of our requests were neither running nor waiting in the engine. This is not judged behind a load balancer, or when disaggregated.
    cure: more front-end processes or replicas, and a faster network to them
  throttled:
    cause: A GPU ran under 85% of its top clock, and in most steps the driver gave a reason.
    cure: a higher power limit, or better cooling
  low_acceptance:
    cause: A speculative step gave under 1.3 tokens.
    cure: fewer draft tokens, real prompts with the chat template, or no speculation
  kv_transfer:
    cause: Moving a request's KV cache took over 30% of TTFT.
    cure: RDMA between prefill and decode workers, or a smaller KV precision
  rank_imbalance:
    cause: One replica or data-parallel rank ran 1.5 times the mean number of requests, or under a third of it.
    cure: a router that balances by load
  prefill_bound:
    cause: The GPUs were over 80% busy and nothing queued. Prefills, with the tokens that they held up, took over half of a request's time.
    cure: a smaller precision, prefix caching, or prefill on workers of its own
  decode_bound:
    cause: The GPUs were over 80% busy and nothing queued. Prefills took under 40% of a request's time.
    cure: a larger batch, speculative decoding, or a smaller precision
