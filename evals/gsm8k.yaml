# GSM8K (Cobbe et al. 2021, MIT licence): 1,319 grade-school problems, each answer ending in "#### <number>".
task: gsm8k
dataset_path: openai/gsm8k
dataset_name: main
test_split: test
fewshot_split: train
num_fewshot: 5
output_type: generate_until
doc_to_text: "Question: {{question}}\nGive the final answer on the last line, as #### [number].\nAnswer:"
doc_to_target: "{{answer}}"
generation_kwargs:
  until: ["</s>", "<|im_end|>"]
  do_sample: false
filter_list:
  - name: strict-match
    filter:
      - {function: regex, regex_pattern: '#### (-?[0-9.,]+)', group_select: -1}
      - {function: take_first}
  - name: flexible-extract
    filter:
      - {function: regex, regex_pattern: '-?[$0-9.,]{2,}|-?[0-9]+', group_select: -1}
      - {function: take_first}
metric_list:
  - metric: exact_match
    aggregation: mean
    higher_is_better: true
    ignore_case: true
    regexes_to_ignore: [',', '\$', '(?s).*#### ', '\.$']
metadata: {version: 1}
