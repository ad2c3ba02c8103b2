load: {range-ratio: 0.9, goodput: {ttft: 500}}
