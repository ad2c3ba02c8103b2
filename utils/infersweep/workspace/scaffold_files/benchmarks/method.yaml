# Every config is measured in steady state. Remove this file for numbers that compare with InferenceX's published ones.
load: {method: steady}
