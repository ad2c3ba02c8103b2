import base64
import json
from dataclasses import replace
from pathlib import Path

import pytest
import tokenizers

from infersweep.core.errors import InfersweepError, InputError, UsageError
from infersweep.loadgen.prompt_file import FileSource
from infersweep.loadgen.prompts import Prompt, RandomSource
from infersweep.loadgen.settings import BenchmarkSettings, FilePrompts, RandomPrompts
from infersweep.loadgen.tokenizer import Tokenizer, load_tokenizer
from tests.support import infersweep
from tests.support.tokenizer import SPACE, vocabulary_and_merges, write_tokenizer

SAMPLE = "ba bad, 12 fetal é🦙\n\nKot"


def prompts(shape, count=20, warmup=False, **changes):
    settings = BenchmarkSettings("no/such-model", shape, **{"requests": count, "concurrency": 4} | changes)
    return list(RandomSource(settings, shape).prompts(count, warmup))


def ids_of(prompt, tokenizer):
    sent = prompt.fields["prompt"]
    return load_tokenizer(tokenizer).encode(sent) if isinstance(sent, str) else sent.tolist()


def test_lengths_are_inferencexs():
    made = prompts(RandomPrompts(128, 50, 0.8), 40, prompt_format="ids")
    assert [prompt.tokens for prompt in made[:5]] == [114, 117, 123, 102, 105]
    assert [prompt.max_tokens for prompt in made[:5]] == [48, 41, 43, 43, 43]


@pytest.mark.parametrize("prompt_format", ["text", "ids"])
@pytest.mark.parametrize(("chat_template", "prefix_len"), [(False, 0), (True, 0), (False, 200), (True, 7)])
@pytest.mark.parametrize("length", [40, 2500])
def test_lengths_are_exact(tokenizer, prompt_format, chat_template, prefix_len, length):
    shape = RandomPrompts(length, 8, 1, prefix_len)
    made = prompts(shape, 12, tokenizer=tokenizer, prompt_format=prompt_format, chat_template=chat_template)
    ids = [ids_of(prompt, tokenizer) for prompt in made]
    assert {prompt.tokens for prompt in made} == set(map(len, ids)) == {length + prefix_len}
    assert len({tuple(each[:prefix_len]) for each in ids}) == 1
    assert load_tokenizer(tokenizer).decode(ids[0]).endswith("assistant\n") == chat_template


def test_the_shortest_prompts_are_exact(tokenizer):
    made = prompts(RandomPrompts(12, 1, 0), 200, tokenizer=tokenizer)
    assert [len(ids_of(prompt, tokenizer)) for prompt in made] == [prompt.tokens for prompt in made]
    assert {prompt.tokens for prompt in made} == set(range(1, 13))


def test_lengths_are_exact_where_tokens_span_spaces(tmp_path):
    vocabulary, merges = vocabulary_and_merges()
    spanning = [(letter, SPACE) for letter in "bdfghklmn"]
    vocabulary |= {"".join(pair): len(vocabulary) + n for n, pair in enumerate(spanning)}
    made = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges[:15] + spanning + merges[15:]))
    made.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    made.decoder = tokenizers.decoders.ByteLevel()
    made.normalizer = tokenizers.normalizers.Replace(tokenizers.Regex("(?<=[b-n]) (?=[bdf]a)"), "  ")
    made.save(path := str(tmp_path / "tokenizer.json"))
    for prompt in prompts(RandomPrompts(3000, 1), 12, tokenizer=path):
        assert len(ids_of(prompt, path)) == prompt.tokens == pytest.approx(3000, abs=1)


@pytest.mark.parametrize("prompt_format", ["text", "ids"])
def test_prompts_are_reproducible_and_never_share_an_opening(tokenizer, prompt_format):
    def openings(**changes):
        made = prompts(RandomPrompts(64, 8), 150, tokenizer=tokenizer, prompt_format=prompt_format, **changes)
        return [tuple(ids_of(prompt, tokenizer)[:8]) for prompt in made]

    assert openings() == openings()
    variants = [{}, {"warmup": True}, {"salt": "repeat 2"}, {"concurrency": 8}, {"seed": 1}, {"rate": 5.0}]
    assert len({opening for changes in variants for opening in openings(**changes)}) == 150 * len(variants)


def test_a_template_longer_than_the_prompt_is_refused(tokenizer):
    with pytest.raises(UsageError, match="the chat template takes"):
        prompts(RandomPrompts(8, 8), tokenizer=tokenizer, chat_template=True)


def test_a_request_longer_than_the_context_is_refused():
    fits = BenchmarkSettings("m", RandomPrompts(1000, 24, 0.8), requests=1, context_length=1024)
    with pytest.raises(UsageError, match="longest request has 1,025 tokens"):
        replace(fits, prompts=RandomPrompts(1000, 24, 0.8, prefix_len=1))


def test_vocab_and_merges_files_are_read(tokenizer, tmp_path):
    tokenizers.Tokenizer.from_file(f"{tokenizer}/tokenizer.json").model.save(str(tmp_path))
    assert Tokenizer(str(tmp_path)).encode(SAMPLE) == Tokenizer(tokenizer).encode(SAMPLE)


def test_a_tiktoken_file_is_read(tmp_path):
    tokens = [*(bytes([byte]) for byte in range(256)), b" b", b" ba", b"ad", b" bad", "é".encode()]
    (tmp_path / "tiktoken.model").write_text(
        "".join(f"{base64.b64encode(t).decode()} {n}\n" for n, t in enumerate(tokens))
    )
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": {"261": {"content": "[EOS]"}}}))
    read = Tokenizer(str(tmp_path))
    assert read.encode(" bad bax é\n[EOS]") == [259, 257, ord("x"), 32, 260, 10, 261]
    assert read.decode(read.encode(SAMPLE)) == SAMPLE


def test_a_gguf_file_is_read(tokenizer, tmp_path):
    from gguf import GGUFWriter

    vocabulary, merges = vocabulary_and_merges()
    writer = GGUFWriter(tmp_path / "model.gguf", "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list([*vocabulary, "<|start|>"])
    writer.add_token_types([1] * len(vocabulary) + [3])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(len(vocabulary))
    writer.add_add_bos_token(True)
    writer.add_chat_template("{{ bos_token }}{{ messages[0].content }}")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    read = Tokenizer(str(tmp_path / "model.gguf"))
    assert read.encode(read.chat_template([{"content": SAMPLE}])) == Tokenizer(tokenizer).encode(f"<|start|>{SAMPLE}")
    assert read.opening_ids == [len(vocabulary)]


def test_the_hubs_cache_is_used_without_the_network(tmp_path, monkeypatch):
    repository = tmp_path / "models--org--tiny"
    write_tokenizer(repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("a" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: pytest.fail("it asked the network"))
    assert Tokenizer("org/tiny").chat_template([{"role": "user", "content": "hi"}]).startswith("<|start|>user\nhi")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "has no tokenizer.json"),
        ({"tokenizer.json": "{}"}, "is not a tokenizer.json"),
        ({"vocab.json": "[", "merges.txt": ""}, "is not a BPE vocabulary"),
        ({"tiktoken.model": "one two three"}, "is not a tiktoken file"),
    ],
)
def test_an_unusable_tokenizer_says_what_to_do(tmp_path, files, message):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    with pytest.raises(InfersweepError, match=f"{message}.*prompt format ids"):
        prompts(RandomPrompts(32, 8), tokenizer=str(tmp_path))
    for no_help in ({"chat_template": True}, {"route": "chat"}):
        with pytest.raises(InfersweepError, match=rf"{message}.*in a recipe\)$"):
            prompts(RandomPrompts(32, 8), tokenizer=str(tmp_path), **no_help)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("", "has no chat template"),
        ("{% if %}", "cannot be read"),
        ("{{ raise_exception('no users') }}", "no users"),
        ("user: {{ messages[0].text }}", "drops, repeats or changes"),
        ("{{ messages[0].content }} {{ messages[0].content }}", "drops, repeats or changes"),
    ],
)
def test_an_unusable_template_says_what_to_do(tmp_path, template, message):
    (Path(write_tokenizer(tmp_path)) / "chat_template.jinja").write_text(template)
    with pytest.raises(InfersweepError, match=f"{message}.*chat route"):
        Tokenizer(str(tmp_path)).chat_template([])


def test_deepseek_s_tokens_give_the_template_that_its_newer_models_do_not_ship(tmp_path):
    bar = "\N{FULLWIDTH VERTICAL LINE}"
    begin, end, user, assistant = (
        f"<{bar}{name}{bar}>" for name in ("begin▁of▁sentence", "end▁of▁sentence", "User", "Assistant")
    )
    (write_tokenizer(tmp_path) / "tokenizer_config.json").write_text("{}")
    inner = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    inner.add_special_tokens([begin, end, user, assistant])
    inner.save(str(tmp_path / "tokenizer.json"))
    messages = [{"role": role, "content": role[0]} for role in ("system", "user", "assistant", "user")]
    wanted = f"{begin}s{user}u{assistant}</think>a{end}{user}u{assistant}<think>"
    assert Tokenizer(str(tmp_path)).chat_template(messages) == wanted


def with_template(folder, template, adds_bos=False):
    """A tokenizer whose BOS is named where older models name it."""
    (write_tokenizer(folder) / "chat_template.jinja").write_text(template)
    (folder / "special_tokens_map.json").write_text(json.dumps({"bos_token": {"content": "<|start|>"}}))
    inner = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    if adds_bos:
        begin = ("<|start|>", inner.token_to_id("<|start|>"))
        inner.post_processor = tokenizers.processors.TemplateProcessing("<|start|> $A", special_tokens=[begin])
        inner.save(str(folder / "tokenizer.json"))
    return inner


READS_TEXT = "{{ bos_token }}user: {{ messages[0].content | trim }} you:"
READS_PARTS = "{{ bos_token }}user: {% for part in messages[0].content %}{{ part.text }}{% endfor %} you:"


@pytest.mark.parametrize("adds_bos", [False, True])
@pytest.mark.parametrize("prompt_format", ["text", "ids"])
@pytest.mark.parametrize("template", [READS_TEXT, READS_PARTS])
def test_the_engine_ends_up_with_the_length_drawn_and_one_bos(tmp_path, template, prompt_format, adds_bos):
    engine = with_template(tmp_path, template, adds_bos)
    for templated in (True, False):
        options = {"tokenizer": str(tmp_path), "prompt_format": prompt_format, "chat_template": templated}
        for prompt in prompts(RandomPrompts(300, 8), 3, **options):
            sent = prompt.fields["prompt"]
            ids = engine.encode(sent).ids if prompt_format == "text" else sent.tolist()
            assert len(ids) == prompt.tokens == 300
            assert ids.count(engine.token_to_id("<|start|>")) == (templated or (adds_bos and prompt_format == "text"))


def test_a_template_that_cuts_long_prompts_is_refused(tmp_path):
    with_template(tmp_path, "user: {{ messages[0].content[:200] }}")
    with pytest.raises(InfersweepError, match=r"template .* turns a prompt of 8,000 tokens into one of"):
        prompts(RandomPrompts(8000, 8), 1, tokenizer=str(tmp_path), chat_template=True)


def from_file(folder, lines, **changes):
    (folder / "prompts.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    file = FilePrompts(folder / "prompts.jsonl", 4)
    return FileSource(BenchmarkSettings("no/such-model", file, requests=None, **changes), file)


@pytest.mark.parametrize("template", [READS_TEXT, READS_PARTS])
def test_a_file_s_messages_reach_a_template_in_the_shape_that_it_reads(tmp_path, template):
    engine = with_template(tmp_path, template, adds_bos=True)
    contents = ["bab\nbad", [{"type": "text", "text": "bab"}, {"type": "text", "text": "bad"}], [{"type": "image"}]]
    lines = [{"messages": [{"role": "user", "content": content}]} for content in contents]
    made = from_file(tmp_path, lines, tokenizer=str(tmp_path), chat_template=True).prompts(3, warmup=False)
    wanted = "user: bab\nbad you:"
    assert next(made) == next(made) == Prompt({"prompt": wanted}, len(engine.encode(wanted)), 4)
    with pytest.raises(InfersweepError, match=r"a part that is not text.*chat route"):
        next(made)


def test_a_role_is_read_in_any_case_and_refused_where_the_template_drops_it(tmp_path):
    with_template(tmp_path, "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}")
    lines = [{"messages": [{"role": role, "content": "bab"}]} for role in ("User ", "human")]
    made = from_file(tmp_path, lines, tokenizer=str(tmp_path), chat_template=True).prompts(2, warmup=False)
    assert next(made).fields == {"prompt": "bab"}
    with pytest.raises(InputError, match='drops the role "human"'):
        next(made)


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"arrival": 0}, '"arrival" times the requests'),
        ({"Delay-ms": 5}, '"delay_ms" times the requests'),
        ({"system": "Be brief."}, '"system" would not be sent'),
        ({"ouput_len": 9}, 'unknown key "ouput_len"'),
        ({"prompt": None, "messages": [{"from": "human", "value": "Hi"}]}, 'objects with "role" and "content"'),
        ({"prompt": [5, -1]}, "must be text or a list of token ids"),
    ],
)
def test_a_key_that_would_change_the_load_is_refused(tmp_path, more, said):
    with pytest.raises(InputError, match=f"prompts.jsonl:2: .*{said}"):
        from_file(tmp_path, [{"prompt": "a"}, {"prompt": "b"} | more])


@pytest.mark.slow
def test_an_array_of_token_ids_needs_no_tokenizer_and_its_unused_keys_are_named(tmp_path, paced):
    lines = [{"prompt": [7, 8, n], "Output-Length": 3, "id": n, "timestamp": n} for n in range(4)]
    (tmp_path / "prompts.json").write_text(json.dumps(lines, indent=1))
    argv = ["bench", "--model", "no/such-model", "--base-url", paced(ttft_ms=30, tpot_ms=5).url]
    argv += ["--prompt-format", "ids", "--dataset-path", "prompts.json", "--result-filename", "raw.json"]
    options = {"cwd": tmp_path, "env": {"HF_HUB_OFFLINE": "1"}}
    assert "keys are not used: id, timestamp" in infersweep(*argv, "--request-rate", 20, **options).stderr
    raw = json.loads((tmp_path / "raw.json").read_text())
    assert raw["input_lens"] == raw["output_lens"] == [3] * 4


def test_on_the_chat_route_a_model_whose_template_is_code_is_left_to_the_server(tokenizer, tmp_path):
    (tmp_path / "tokenizer.json").write_bytes((Path(tokenizer) / "tokenizer.json").read_bytes())
    settings = {"tokenizer": str(tmp_path), "chat_template": True}
    assert all("messages" in each.fields for each in prompts(RandomPrompts(50, 5), route="chat", **settings))
    with pytest.raises(InfersweepError, match="has no chat template"):
        prompts(RandomPrompts(50, 5), **settings)
