# How the machines named h100-lab_<index> start an engine.
kind: docker
vendor: nvidia
hf-cache: ~/.cache/huggingface/hub
