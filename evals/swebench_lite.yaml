# The prompt of SWE-bench Lite's single-shot mode. lm-eval only collects the answers; the official harness scores them.
task: swebench_lite
dataset_path: princeton-nlp/SWE-bench_Lite
test_split: test
num_fewshot: 0
output_type: generate_until
doc_to_text: |-
  This issue was reported in the repository {{repo}}, at commit {{base_commit}}:

  {{problem_statement}}

  Write a patch that resolves it, as one unified diff for `git apply` inside a ```diff block.
doc_to_target: "{{patch}}"
generation_kwargs:
  until: ["</s>", "<|im_end|>"]
  do_sample: false
metric_list:
  - {metric: exact_match, aggregation: mean, higher_is_better: true}
metadata: {version: 1}
