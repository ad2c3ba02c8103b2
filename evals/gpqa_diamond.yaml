# GPQA Diamond (Rein et al. 2023). The data set is gated: accept its terms on Hugging Face and export HF_TOKEN.
task: gpqa_diamond_cot_n_shot  # InferenceX's name, which dashboards know; there are no examples
dataset_path: Idavidrein/gpqa
dataset_name: gpqa_diamond
test_split: train
num_fewshot: 0
output_type: generate_until
process_docs: !function gpqa.shuffled_twice
doc_to_text: |-
  {{question}}

  (A) {{options[0]}}
  (B) {{options[1]}}
  (C) {{options[2]}}
  (D) {{options[3]}}

  Reason step by step, and end with the letter of the right option alone.
doc_to_target: "{{letter}}"
generation_kwargs:
  until: ["</s>", "<|im_end|>"]
  do_sample: false
filter_list:
  - name: extract_abcd
    filter:
      - {function: regex, regex_pattern: '(?i)\b[A-D]\b', group_select: -1}
      - {function: take_first}
metric_list:
  - {metric: exact_match, aggregation: mean, higher_is_better: true, ignore_case: true}
metadata: {version: 1}
