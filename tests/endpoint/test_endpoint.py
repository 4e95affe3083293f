import socket
import threading
import time

import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from tests.mock_server import completion, like_vllm, serving
from unsay.core.errors import InputError, UnsayError
from unsay.core.queries import PromptCompletion, conversation
from unsay.endpoint import client
from unsay.endpoint.client import Ask, Endpoint, read_address
from unsay.endpoint.responses import read_answer
from unsay.endpoint.scoring import Vllm
from unsay.settings import Settings

KEY = "sk-test-0123456789abcdef"


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(client, "_FIRST_WAIT", 0.001)


def ask(server, *prompts, cache=None, model="m", **settings):
    asks = [Ask(prompt, 8) if isinstance(prompt, str) else prompt for prompt in prompts]
    with Endpoint(server.url, model, Settings(**settings), cache) as endpoint:
        return endpoint.chat(asks)


@pytest.mark.parametrize(
    "host",
    ["models.invalid", "localhost.invalid", "127.0.0.1.invalid", "192.0.2.1", "[2001:db8::1]"],
)
def test_any_host_but_loopback_needs_the_opt_in(host):
    # Only the text of the URL is read: no client exists here to send anything.
    with pytest.raises(InputError, match="--allow-remote"):
        read_address(f"https://{host}/v1", allow_remote=False)
    assert not read_address(f"https://{host}/v1", allow_remote=True).local


def test_the_opt_in_is_checked_before_a_client_exists(monkeypatch):
    monkeypatch.setattr("openai.OpenAI", None)
    with pytest.raises(InputError, match="--allow-remote"):
        Endpoint("https://models.invalid/v1", "m", Settings())


@pytest.mark.parametrize("host", ["localhost:8", "127.0.0.1:8", "[::1]:8"])
@pytest.mark.parametrize("path", ["", "/", "/v1/", "/v1/chat/completions"])
def test_loopback_urls_as_people_write_them(host, path):
    address = read_address(f"http://{host}{path}", allow_remote=False)
    assert (address.url, address.local) == (f"http://{host}/v1", True)


@pytest.mark.parametrize("url", [f"http://me:{KEY}@localhost/v1", f"http://localhost/v1?key={KEY}"])
def test_a_url_with_a_key_is_refused_without_quoting_it(url):
    with pytest.raises(InputError, match="UNSAY_API_KEY") as caught:
        read_address(url, allow_remote=True)
    assert KEY not in str(caught.value)


def test_loopback_traffic_takes_no_proxy_and_no_redirect(monkeypatch):
    with serving(lambda *_: "elsewhere") as other:
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, other.url.removesuffix("/v1"))
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        moved = (307, {}, {"Location": f"{other.url}/chat/completions"})
        with serving(lambda prompt, _: moved if prompt == "move" else "here") as server:
            assert ask(server, "stay")[0].whole == "here"
            with pytest.raises(InputError, match="redirects"):
                ask(server, "move")
    assert other.seen == []


def test_only_a_whole_reply_is_measured():
    replies = {
        "whole": "Lisbon",
        "null": completion(None),
        "cut": completion("Lis", "length"),
        "unfinished": completion("Lis", None),
        "filter": completion("", "content_filter"),
        "refusal": completion(None, refusal="No."),
        "blocked": (400, {"error": {"code": "content_filter"}}, {}),
        "too long": (400, {"error": "context length"}, {}),
        "down": (500, {}, {}),
        "page": (200, b"<html>", {}),
        "no choices": {"choices": []},
    }
    with serving(lambda prompt, _: replies[prompt]) as server:
        answers = ask(server, *replies)
    assert [answer.failure for answer in answers] == [
        *(None, "null", "cut off", "cut off", "filtered", "filtered", "filtered"),
        *["error"] * 4,
    ]
    assert [answer.whole for answer in answers] == ["Lisbon"] + [None] * 10
    assert answers[2].text == "Lis"


def test_a_timeout_is_not_measured_and_not_cached(tmp_path):
    release = threading.Event()
    with serving(lambda *_: release.wait(5) and "late") as server:
        first = ask(server, "q", cache=tmp_path / "c", request_timeout=0.05, retries=0)
        release.set()
        assert first[0].failure == "timeout"
        assert ask(server, "q", cache=tmp_path / "c")[0].whole == "late"


def test_passing_faults_are_retried_and_count_against_the_cap():
    script = [(429, {}, {"Retry-After": "0.01"}), (503, {}, {}), "at last"] * 2
    with serving(lambda *_: script.pop(0)) as server:
        assert ask(server, "q")[0].whole == "at last"
        with pytest.raises(UnsayError, match="cap of 2 requests"):
            ask(server, "q", max_requests=2)
        assert len(server.seen) == 5


def test_a_capped_command_continues_from_its_cache(tmp_path):
    prompts = list("abcdefgh")
    with serving(lambda prompt, _: prompt.upper()) as server:
        with pytest.raises(UnsayError, match="cap"):
            ask(server, *prompts, cache=tmp_path / "c", max_requests=5)
        answers = ask(server, *prompts, cache=tmp_path / "c", max_requests=5)
    assert ([answer.whole for answer in answers], len(server.seen)) == (list("ABCDEFGH"), 8)


def test_the_cache_tells_models_and_decoding_settings_apart(tmp_path):
    asks = [
        Ask("q", 8),
        Ask("q", 9),
        Ask("q", 8, "Be brief."),
        Ask("q", 8, seed=1),
        Ask("q", 8, seed=2),
    ]
    with serving(lambda *_: "a") as server:
        for model in ("before", "after", "before"):
            ask(server, *asks, cache=tmp_path / "c", model=model)
    assert len(server.seen) == 10


def test_concurrency_is_used_and_bounded():
    together, open_now, peaks = threading.Barrier(3, timeout=5), [], []

    def reply(prompt, _):
        open_now.append(prompt)
        together.wait()
        time.sleep(0.01)
        peaks.append(len(open_now))
        open_now.remove(prompt)
        return prompt

    with serving(reply) as server:
        assert [a.whole for a in ask(server, *"abcdefghi", concurrency=3)] == list("abcdefghi")
    assert max(peaks) == 3


def test_only_our_key_is_sent_and_it_is_never_stored(monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-someone-elses")
    monkeypatch.setenv("OPENAI_ORG_ID", "someone-elses")
    monkeypatch.setenv(
        "OPENAI_CUSTOM_HEADERS", "X-Token: someone-elses\nAuthorization: someone-elses"
    )
    with serving(lambda prompt, _: (401, KEY, {}) if prompt == "no" else f"Hi {KEY}") as server:
        ask(server, "first")
        monkeypatch.setenv("UNSAY_API_KEY", KEY)
        assert ask(server, "second", cache=tmp_path / "c")[0].whole == "Hi [key]"
        with pytest.raises(InputError, match="UNSAY_API_KEY") as caught:
            ask(server, "no")
    assert not any("someone-elses" in str(seen["headers"]) for seen in server.seen)
    assert server.seen[1]["headers"]["Authorization"] == f"Bearer {KEY}"
    assert KEY not in str(caught.value)
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.iterdir())


def test_a_server_that_is_down_stops_the_command(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with Endpoint(url, "m", Settings()) as endpoint, pytest.raises(UnsayError, match="reach"):
            endpoint.chat([Ask("q", 8)])
    monkeypatch.setattr(client, "_OUTAGE", 3)
    with serving(lambda *_: (503, {}, {})) as server, pytest.raises(UnsayError, match="in a row"):
        ask(server, *"abcdef", retries=0)


def test_a_server_that_renamed_the_length_limit():
    renamed = (400, {"error": {"message": "Use 'max_completion_tokens' instead."}}, {})
    with serving(lambda _, body: renamed if "max_tokens" in body else "fine") as server:
        assert ask(server, "q")[0].whole == "fine"


@pytest.mark.parametrize("system", [[], [("system", "Be brief.")]])
def test_a_conversation_is_asked_and_scored_as_its_turns(system):
    turns = [("user", "I am Mira."), ("assistant", "Hello."), ("user", "I was born in ___.")]
    question, settings = conversation(system + turns), Settings(system_prompt="Be kind.")
    expected = [{"role": r, "content": t} for r, t in (system or [("system", "Be kind.")]) + turns]
    with (
        serving(lambda *_: "Oslo", like_vllm(lambda *_: 0.5)) as server,
        Endpoint(server.url, "m", settings) as endpoint,
    ):
        endpoint.chat([Ask(question, 8, settings.system_prompt)])
        assert Vllm(endpoint).score(PromptCompletion(question, "", "Oslo"))
    paths = [seen["path"] for seen in server.seen if seen["body"].get("messages") == expected]
    assert paths == ["/v1/chat/completions", "/tokenize"]


NAMES = st.sampled_from(["choices", "message", "content", "finish_reason", "text", "refusal"])
JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["stop", "\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)


@examples(derandomize=True, max_examples=60, deadline=None, database=None)
@given(JSON, JSON)
def test_any_json_reads_as_an_answer_that_can_be_stored(response, content):
    assert read_answer(response).whole is None
    assert isinstance(read_answer(completion(content)).text.encode(), bytes)
