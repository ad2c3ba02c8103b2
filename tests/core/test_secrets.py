import pytest

from infersweep.core.secrets import redact, remember, without_secrets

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
