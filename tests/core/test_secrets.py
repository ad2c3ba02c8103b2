import json
import re

import pytest

from infersweep.core.secrets import redact, remember, without_secrets
from tests.support import infersweep
from tests.support.sweeps import dump, multi_node_config, run_toy, toy_repository

SECRET_VARIABLES = {
    "GH_TOKEN": "dummy-gh1",
    "MODAL_TOKEN_ID": "ak-dummy",
    "MINIO_SECRET_KEY": "minioadmin",
    "AWS_ACCESS_KEY_ID": "dummy-id",
    "PGPASSWORD": "hunter2",
    "DB_PASS": "abc",
    "OPENAI_KEY": "0123456789abcdef",
    "CACHE_URL": "redis://:hunter22@cache:6379",
    "NOTE": "hf_" + "a" * 34,
}
OTHER_VARIABLES = {
    "PWD": "/home/me/sweeps",
    "SSH_AUTH_SOCK": "/run/agent",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "CONFIG_KEY": "dsr1-fp8-h200-sglang",
    "EOS_TOKEN": "end_of_turn",
    "OPENAI_API_KEY": "EMPTY",
    "IMAGE": "docker://ubuntu:24.04@sha256:" + "0" * 64,
}


def test_another_program_gets_only_the_secrets_that_are_kept():
    env = SECRET_VARIABLES | OTHER_VARIABLES | {"HF_TOKEN": "dummy-hf1"}
    assert without_secrets(env, ["HF_TOKEN"]) == OTHER_VARIABLES | {"HF_TOKEN": "dummy-hf1"}


@pytest.mark.parametrize(
    "form",
    [
        "connecting to redis://default:{}@cache:6379",
        "> Authorization: Bearer {}",
        "+ export SITE_TOKEN={}",
        "args: {{'api_key': ['{}'], 'port': 1}}",
        "serve --api-key {} --port 1",
        "GET /v1/models?key={}&x=1",
    ],
)
def test_a_secret_that_we_never_held_is_blanked_by_its_form(form):
    assert redact(form.format("Zx81kQp0Lm42vB")) == form.format("[secret]")


def test_ordinary_text_stays():
    text = "unexpected token: endoftext; --api-key EMPTY; the bearer of bad news; git://me:$TOKEN@host"
    assert redact(text) == text


def test_a_remembered_key_and_the_password_in_a_variable_are_blanked(monkeypatch):
    monkeypatch.setenv("CACHE_URL", "redis://:hunter22@cache:6379")
    remember("key-of-one-job")
    assert redact("key-of-one-job, hunter22, cache:6379") == "[secret], [secret], cache:6379"


SECRET = "opensesame"
EXPORTED = "s3cr3t-of-ours"


def test_a_secret_in_any_form_is_refused_at_its_line_and_never_shown(tmp_path):
    forms = [
        {"flags": {"--auth-token": SECRET}},
        {"flags": {"--api-key": ["EMPTY", SECRET]}},
        {"flags": {f"--api-key={SECRET}": True}},
        {"flags": {"--loader": {"s3": {"secretAccessKey": SECRET}}}},
        {"flags": {"--loader": json.dumps({"s3_secret_access_key": SECRET})}},
        {"flags": {"--loader.password": SECRET}},
        {"flags": {"--header": f"Authorization: Basic {SECRET}"}},
        {"flags": {"--header": f"X-API-Key: {SECRET}"}},
        {"flags": {"--note": "hf_" + SECRET * 4}},
        {"flags": {"--note": f"id-{EXPORTED}"}},
        {"options": {"api_key": SECRET}},
        {"env": {"MINIO_SECRET_KEY": SECRET}},
        {"env": {"CACHE_URL": f"redis://:{SECRET}@cache:1"}},
        {"env": {"EXTRA_ARGS": f"--port 1 --hf-token {SECRET}"}},
        {"vars": {"weights": f"https://store/model?access_token={SECRET}"}},
    ]
    files = {f"benchmarks/form{at}.yaml": dump(form) for at, form in enumerate(forms)} | {
        "engines/own.yaml": dump({"command": ["serve", "--api-key", SECRET]}),
        "runners/site.yaml": dump({"kind": "docker", "docker": {"args": ["-e", f"DB_PASSWORD={SECRET}"]}}),
        "configs/more-master.yaml": dump({"many": multi_node_config(settings=[f"WANDB_API_KEY={SECRET}"])}),
        "perf-changelog.yaml": f"- config-keys: [many]\n  description: [try {EXPORTED}]\n  pr-link: XXX\n",
    }
    toy_repository(tmp_path, "toy", files=files)
    said = infersweep("check", cwd=tmp_path, env={"SITE_TOKEN": EXPORTED}, expect=1).stderr
    assert set(re.findall(r"(\S+):\d+: .* would be stored", said)) == set(files)
    assert SECRET not in said and EXPORTED not in said


def test_a_secret_that_a_template_puts_in_place_is_refused_by_a_dry_run(tmp_path):
    toy_repository(tmp_path, "toy", recipes=[{"vars": {"word": SECRET}, "flags": {"--api-key": "{{ word }}"}}])
    done = run_toy(tmp_path, "--dry-run", expect=1)
    assert "--api-key would be stored" in done.stderr and SECRET not in done.stdout + done.stderr


@pytest.mark.slow
def test_what_only_sounds_like_a_secret_is_planned(tmp_path):
    flags = {
        "--max-num-batched-tokens": 1048576,
        "--tokenizer": "org/tokenizer-v2",
        "--api-key": "EMPTY",
        "--ssl-private-key": "/etc/keys/server.pem",
        "--override": {"eos_token": "end_of_turn", "decoder_start_token_id": 151643, "stop_token": "<|im_end|>"},
        "--cache-key": "dsr1-fp8-h200",
        "--vendor": "nvidia",
    }
    env = {"HF_HUB_DISABLE_IMPLICIT_TOKEN": 1, "GOOGLE_APPLICATION_CREDENTIALS": "/etc/site/account.json"}
    toy_repository(tmp_path, "toy", recipes=[{"flags": flags, "env": env}])
    assert "--api-key EMPTY" in run_toy(tmp_path, "--dry-run", env={"DB_PASSWORD": "nvidia"}).stdout
