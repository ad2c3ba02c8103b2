"""From a trace file to sessions and their prompts."""

import gzip
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import combinations, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from infersweep.core.errors import InfersweepError, InputError
from infersweep.loadgen.agentic.prompts import Play
from infersweep.loadgen.agentic.settings import ReplaySettings
from infersweep.loadgen.agentic.traces import fitting_sessions, read_sessions
from infersweep.loadgen.corpus import corpus_of
from infersweep.loadgen.tokenizer import load_tokenizer
from tests.support import ROOT, shared, write_files
from tests.support.tokenizer import write_tokenizer
from tests.support.traces import call, coding_session, jsonl, session, subagent


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    return load_tokenizer(str(write_tokenizer(tmp_path_factory.mktemp("tokenizer"))))


@pytest.fixture(scope="module")
def play(tmp_path_factory, tokenizer):
    def of(data, number=0, salt="salt"):
        (path := tmp_path_factory.mktemp("traces") / "traces.jsonl").write_text(jsonl(data))
        return Play(read_sessions(path)[0], number, corpus_of(tokenizer), salt)

    return of


def shape(messages, tokenizer):
    return [(message["role"], tokenizer.count(message["content"])) for message in messages]


def common(one, other):
    return next((n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def words(play, number):
    return [(message["role"], word) for message in play.messages(number) for word in message["content"].split()]


def test_a_turn_is_the_last_one_then_its_reply_then_the_user(play, tokenizer):
    turns = [call(0, [0, 1, 2], out=20), call(1, list(range(7)), out=1, tail=5), call(2, list(range(9)))]
    played = play(session("s", *turns, system_tokens=10, tool_tokens=6))
    assert shape(played.messages(1), tokenizer) == [("system", 16), ("user", 32), ("assistant", 32), ("user", 37)]
    assert shape(played.messages(2), tokenizer)[3:] == [("user", 32), ("assistant", 16), ("user", 16)]
    assert played.messages(1)[:2] == played.messages(0)


def test_the_manual_s_example_is_a_session(play):
    (example,) = re.findall(r"```json\n(.*?)```", (ROOT / "docs" / "agentx.md").read_text(), re.DOTALL)
    calls = play(json.loads(example)).session.calls
    assert [(each.agent, each.prompt.shared, each.needs) for each in calls] == [
        ("", 0, ()),
        ("search", 0, (0,)),
        ("", 3, (0, 1)),
    ]


def test_ids_are_cut_or_padded_to_the_length(play, tokenizer):
    played = play(session("s", call(0, [0, 1, 2]) | {"in": 40}, call(1, [0]) | {"in": 100}, call(2, []) | {"out": 0}))
    assert [sum(n for _, n in shape(played.messages(number), tokenizer)) for number in range(3)] == [40, 100, 1]
    assert [each.prompt.shared for each in played.session.calls] == [0, 1, 0]


def test_text_is_reproducible_and_no_two_plays_sessions_or_points_share_any(play):
    first = words(play(coding_session("a")), 1)
    again, other_play = words(play(coding_session("a")), 1), words(play(coding_session("a"), number=1), 1)
    assert again == first and other_play[8:] == first[8:]
    assert common(first, other_play) < 2
    for other in (play(coding_session("b")), play(coding_session("a"), salt="another")):
        assert len(set(enumerate(words(other, 1)[8:])) & set(enumerate(first[8:]))) < 4


@settings(max_examples=30)
@given(
    st.lists(
        st.tuples(st.lists(st.integers(0, 2), max_size=6), st.integers(1, 20), st.integers(1, 40)),
        min_size=1,
        max_size=7,
    )
)
def test_prompts_share_what_their_ids_share(play, tokenizer, drawn):
    played = play(session("s", *(call(n, ids, out, tail=tail % 16 or 1) for n, (ids, tail, out) in enumerate(drawn))))
    for number, (ids, _, _) in enumerate(drawn):
        roles, lengths = zip(*shape(played.messages(number), tokenizer), strict=True)
        assert sum(lengths) == played.session.calls[number].input_tokens
        assert roles[0] == roles[-1] == "user" and all(one != other for one, other in pairwise(roles))
        shared = [common(ids, earlier) for earlier, _, _ in drawn[:number]]
        assert played.session.calls[number].prompt.shared == max(shared, default=0)
        for earlier, blocks in enumerate(shared):
            tokens = common(words(played, number), words(played, earlier))
            assert 16 * blocks <= tokens <= 16 * blocks + 9  # past the marker, a word or so by chance


@settings(max_examples=30)
@given(st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=6), min_size=2, max_size=6), st.integers(0, 40))
def test_only_a_prompt_s_last_block_may_go_unshared(play, drawn, system_tokens):
    played = play(session("s", *(call(n, ids, out=20) for n, ids in enumerate(drawn)), system_tokens=system_tokens))
    for (one, ids), (other, other_ids) in combinations(enumerate(drawn), 2):
        blocks = min(common(ids, other_ids), len(ids) - 1, len(other_ids) - 1)
        assert common(words(played, one), words(played, other)) >= 16 * blocks


def test_the_user_has_the_last_word_where_a_prompt_stops_inside_a_reply(play, tokenizer):
    played = play(session("s", call(0, [0], out=32), call(1, [0, 1, 2, 3]), call(2, [0, 1, 2])))
    assert shape(played.messages(2), tokenizer) == [("user", 16), ("assistant", 16), ("user", 16)]


@pytest.mark.parametrize(
    ("bad", "said"),
    [
        ("[1]", "a session must be a JSON object"),
        ('{"id": "cut", ', "is not JSON"),
        (session("s"), 'session "s" has no call'),
        (session("s", subagent("a", call(0, [0])) | {"type": "Subagent"}), "requests[0].type is 'Subagent'"),
        (session(None, call(0, [0])), "id is None"),
        (session("s", call(0, [0]), block_size=0), "block_size is 0"),
        (session("s", call(0, [0]), hash_id_scope="global"), 'it must be "local"'),
        (session("s", call(0, [0]) | {"hash_id": []}), 'unknown key "requests[0].hash_id"; did you mean "hash_ids"'),
        (session("s", call(0, [0]), call(1, ["x"])), "requests[1].hash_ids is"),
        (session("s", call(0, [0]) | {"in": "16"}), "requests[0].in is '16'"),
        (session("s", call(0, [0]) | {"out": 10**30}), "requests[0].out is"),
        (session("s", call(float("nan"), [0])), "requests[0].t is nan"),
        (session("s", subagent("a", call(0, [0]) | {"type": "x"})), "requests[0].requests[0].type is 'x'"),
    ],
)
def test_a_malformed_trace_is_reported_with_its_line(tmp_path, bad, said):
    text = bad if isinstance(bad, str) else json.dumps(bad)
    (path := tmp_path / "traces.jsonl").write_text(f"{jsonl(coding_session('a'))}\n{text}\n")
    with pytest.raises(InputError) as refused:
        read_sessions(path)
    (fault,) = refused.value.faults
    assert (fault.path, fault.line) == (path, 3) and said in fault.message


SAVED = {
    "UTF-16": lambda sessions: jsonl(*sessions).replace("\n", "\r\n").encode("utf-16"),
    "gzip": lambda sessions: gzip.compress(jsonl(*sessions).encode()),
    "Windows-1252": lambda sessions: jsonl(*sessions).replace("\\u00a0", "\xa0").encode("cp1252"),
    "an array": lambda sessions: json.dumps(sessions).encode(),
    "an indented array": lambda sessions: json.dumps(sessions, indent=2).encode(),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_file_is_read_as_people_save_it(tmp_path, save):
    names = ["fix\xa0it", "👩\u200d💻", "half \ud83d", 7]
    sessions = [*map(coding_session, names), session("hashes", call(0, [2**64 - 1, -5, 2.0]))]
    (tmp_path / "plain").write_text(jsonl(*sessions))
    (tmp_path / "saved").write_bytes(save(sessions))
    assert read_sessions(tmp_path / "saved") == read_sessions(tmp_path / "plain")
    assert [each.name for each in read_sessions(tmp_path / "saved")] == [*names[:2], "half ?", "7", "hashes"]


def test_a_folder_has_a_session_in_each_file_and_a_fault_names_its_own(tmp_path):
    files = {"1.json": json.dumps(coding_session("a"), indent=1), "2.json": jsonl(coding_session("b", 9)), "n.txt": "?"}
    assert [each.name for each in read_sessions(write_files(tmp_path, files))] == ["a", "b"]
    with pytest.raises(InputError, match=r'2.json:1: session "b" needs'):
        fitting_sessions(tmp_path, 200, skip_too_long=False)


def think_times(play, *requests):
    return [(each.agent, round(each.think_s, 3), each.needs) for each in play(session("s", *requests)).session.calls]


@pytest.mark.parametrize("origin_s", [130, 0], ids=["from the session's start", "from its own"])
@pytest.mark.parametrize("listed_last", [False, True])
def test_a_subagent_leaves_when_it_did_however_it_is_timed_and_listed(play, origin_s, listed_last):
    helper = subagent("h", call(origin_s + 0.5, [5], api_time=1), call(origin_s + 4, [5, 6], api_time=1)) | {"t": 130}
    first, beside, after = call(0, [0], api_time=3), call(132, [0, 1], api_time=1), call(140, [0, 1, 2])
    requests = (first, beside, after, helper) if listed_last else (first, helper, beside, after)
    assert think_times(play, *requests) == [
        ("", 0, ()),
        ("h", 127.5, (0,)),
        ("", 129, (0,)),
        ("h", 2.5, (1,)),
        ("", 7, (2, 3)),
    ]


def test_a_subagent_without_a_name_is_not_its_parent(play):
    assert [agent for agent, *_ in think_times(play, call(0, [0]), subagent("", call(1, [5])))] == ["", "requests[1]"]


def test_published_traces_keep_their_subagents_think_times():
    sessions = {each.name: each for each in read_sessions(shared("traffic/weka"))}
    starts = [each.think_s for each in sessions["trace_0277"].calls if each.agent and not each.turn]
    assert len(sessions) == 4 and starts[:3] == pytest.approx([60.444, 165.126, 192.567])


def test_a_session_that_is_too_long_is_refused_unless_it_may_be_skipped(tmp_path):
    (path := tmp_path / "traces.jsonl").write_text(jsonl(coding_session("a", 3), coding_session("b", 4)))
    assert len(fitting_sessions(path, 196, skip_too_long=False)) == 2
    assert [each.name for each in fitting_sessions(path, 195, skip_too_long=True)] == ["a"]
    with pytest.raises(InputError, match=r'jsonl:2: session "b" needs 196 tokens'):
        fitting_sessions(path, 195, skip_too_long=False)
    with pytest.raises(InputError, match=r'jsonl:1: session "a"'):
        fitting_sessions(path, 10, skip_too_long=True)


@pytest.mark.parametrize(("prefix", "suffix"), [("dsv4", ""), ("qwen3.5", "-256k")])
def test_the_model_chooses_the_data_set_which_comes_through_the_hub_s_cache(tmp_path, monkeypatch, prefix, suffix):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    name, settings = f"semianalysisai/cc-traces-weka-062126{suffix}", ReplaySettings(revision="a" * 40)
    with pytest.raises(InfersweepError, match=f"data set {name} from .* --traces"):
        settings.locate(tmp_path, prefix)
    cached = tmp_path / f"datasets--{name.replace('/', '--')}" / "snapshots" / ("a" * 40) / "traces.jsonl"
    cached.parent.mkdir(parents=True)
    cached.touch()
    assert settings.locate(tmp_path, prefix) == (cached, {"hf_dataset_name": name, "hf_revision": "a" * 40})
    assert settings.trace_revision(prefix.upper()) == f"{name}@{'a' * 40}"


def test_the_traces_revision_is_asked_of_the_hub_without_a_download(monkeypatch):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path == "/datasets/org/moving/resolve/main/traces.jsonl" else 404)
            self.send_header("X-Repo-Commit", "b" * 40)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        template = f"http://127.0.0.1:{hub.server_port}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        threading.Thread(target=hub.handle_request, daemon=True).start()
        assert ReplaySettings(dataset="org/moving").trace_revision("toy") == f"org/moving@{'b' * 40}"
    assert ReplaySettings(traces="own.jsonl").trace_revision("toy") is None
