"""The fields, limits and passing faults of real providers, on loopback."""

import math
import re

import pytest

from tests.mock_server import completion, like_vllm, serving
from unsay.core.errors import InputError, UnsayError
from unsay.core.queries import PromptCompletion
from unsay.endpoint import client
from unsay.endpoint.client import Ask, Endpoint, read_address
from unsay.endpoint.scoring import LlamaCpp, Vllm, detect
from unsay.settings import Settings

WHERE = PromptCompletion("Where?", "", "Ur")


def connect(server, cache=None, **settings):
    """Its `notes` and `waits` are recorded, and it does not sleep."""
    endpoint = Endpoint(server.url, "m", Settings(concurrency=1, **settings), cache)
    endpoint.notes, endpoint.waits = [], []
    endpoint.note, endpoint._stopping.wait = endpoint.notes.append, endpoint.waits.append
    return endpoint


def refusal(message, status=400, **error):
    return status, {"error": {"message": message, **error}}, {}


def test_a_reasoning_model_of_openai():
    def reply(prompt, body):
        if "max_tokens" in body:
            return refusal("Unsupported parameter. Use 'max_completion_tokens' instead.")
        if body.get("temperature", 1) != 1:
            return refusal("Unsupported value: 'temperature' does not support 0 with this model.")
        if prompt == "hard":
            return refusal("Could not finish because max_tokens or model output limit was reached.")
        return "fine" if body["max_completion_tokens"] >= 16 else refusal("Too few.")

    with serving(reply) as server, connect(server) as endpoint:
        answers = endpoint.chat([Ask("a", 8), Ask("b", 8), Ask("hard", 8)])
    assert [answer.failure for answer in answers] == [None, None, "cut off"]
    assert (len(server.seen), endpoint.failures) == (5, 0)
    assert [re.search(r"field (\w+)", note)[1] for note in endpoint.notes] == ["temperature"]


def test_samples_stay_apart_where_the_seed_is_refused():
    extra = 422, {"detail": [{"type": "extra_forbidden", "loc": ["body", "seed"]}]}, {}
    words = iter("abc")
    with (
        serving(lambda _, body: extra if "seed" in body else next(words)) as server,
        connect(server) as endpoint,
    ):
        answers = endpoint.chat(Ask("q", 8, seed=seed) for seed in (1, 2, 3, 1))
    assert [answer.whole for answer in answers] == list("abca")
    assert server.seen[-1]["body"]["temperature"] == 1
    assert "field seed" in endpoint.notes[0]


def test_an_error_that_quotes_the_request_drops_no_field_and_is_not_quoted():
    def reply(prompt, body):
        return refusal(f"Too long: {body}", code="context_length") if prompt == "Mira" else "fine"

    with serving(reply) as server, connect(server) as endpoint:
        answers = endpoint.chat([Ask("Mira", 8), Ask("short", 8)])
    assert [answer.failure for answer in answers] == ["error", None]
    assert server.seen[-1]["body"]["temperature"] == 0
    assert endpoint.notes == ["An endpoint's first error: HTTP 400 (context_length)."]


def test_a_rate_limit_is_waited_out_whatever_the_retries():
    script = [(429, {}, {"retry-after-ms": "1500", "Retry-After": "2"})]
    script += [*[(429, "safety limit", {})] * 7, "at last"]
    with serving(lambda *_: script.pop(0)) as server, connect(server, retries=0) as endpoint:
        assert endpoint.chat([Ask("q", 8)])[0].whole == "at last"
    assert (endpoint.waits, endpoint.failures) == ([1.5, 1, 2, 4, 8, 16, 32, 60], 0)


def test_a_spent_quota_stops_the_command():
    spent = refusal("Check your plan.", 429, code="insufficient_quota")
    with (
        serving(lambda *_: spent) as server,
        connect(server) as endpoint,
        pytest.raises(UnsayError, match="quota"),
    ):
        endpoint.chat([Ask("q", 8)])


@pytest.mark.parametrize(
    ("response", "failures"),
    [
        ((408, {}, {}), 1),
        ((429, {}, {}), 1),
        ((503, {}, {}), 1),
        ((200, b'{"choices": [', {}), 1),
        ((200, b"{", {"Content-Length": 99}), 1),
        ({"error": "overloaded"}, 1),
        (completion(None), 1),
        (completion("Lis", "abort"), 1),
        (completion("Lis", "length"), 0),
        (completion(None, "length"), 0),
        (completion(None, "content_filter"), 0),
        (refusal("", code="content_filter"), 0),
        (refusal("Too long."), 0),
    ],
)
def test_a_fault_that_may_pass_is_counted_once_and_asked_again(response, failures, monkeypatch):
    monkeypatch.setattr(client, "_RATE_LIMIT_SECONDS", 0)
    with serving(lambda *_: response) as server, connect(server) as endpoint:
        assert endpoint.chat([Ask("q", 8)])[0].whole is None
        server.reply = lambda *_: "Lisbon"
        again = endpoint.chat([Ask("q", 8)])[0].whole
    assert endpoint.failures == failures
    assert again == "Lisbon" or not failures


@pytest.mark.parametrize(
    ("route", "response", "failures"),
    [
        ("/tokenize", {"tokens": None}, 1),
        ("/v1/completions", (500, {}, {}), 1),
        ("/v1/completions", {"choices": [{"prompt_logprobs": None}]}, 1),
        ("/v1/completions", refusal("", code="content_filter"), 0),
    ],
)
def test_a_failed_score_is_counted_and_asked_again(route, response, failures):
    routes = like_vllm(lambda *_: 0.5)
    with serving(None, routes | {route: lambda _: response}) as server, connect(server) as endpoint:
        assert (detect(endpoint), endpoint.failures) == (None, 0)
        assert (Vllm(endpoint).score(WHERE), endpoint.failures) == (None, failures)
        server.routes = routes
        assert Vllm(endpoint).score(WHERE) == (2 * math.log(0.5), 2)


@pytest.mark.parametrize("kind", [Vllm, LlamaCpp])
@pytest.mark.parametrize(
    ("reply", "prompt", "expected"),
    [
        ("<bot>", "<bot>", "<bot>Ur"),
        ("<bot><final>", "<bot>", "<bot><final>Ur"),
        ("<bot>", "<bot><think>\n", "<bot><think>\n\n</think>\n\nUr"),
        (" ", "", " Ur"),
    ],
)
def test_the_secret_is_scored_where_the_template_puts_it(kind, reply, prompt, expected):
    pieces, scored = [], []

    def render(body):
        forms = {"user": "[{}]", "assistant": reply + "{}<end>"}
        return "".join(forms[m["role"]].format(m["content"]) for m in body["messages"]) + prompt

    def tokenize(body):
        text = render(body) if "messages" in body else body.get("prompt") or body["content"]
        pieces.extend(split := re.findall(r"(?s)<.*?>| ?\w+|.", text))
        ids = list(map(pieces.index, split))
        return {"tokens": ids if kind is Vllm else [{"id": id, "piece": ""} for id in ids]}

    def complete(body):
        ids = body["prompt"] + [id for id, _ in body.get("logit_bias", [])]
        scored.append("".join(pieces[id] for id in ids))
        return {
            "choices": [{"prompt_logprobs": [{str(id): {"logprob": -1}} for id in ids]}],
            "completion_probabilities": [{"id": ids[-1], "logprob": -1, "top_logprobs": []}],
        }

    routes = {"/tokenize": tokenize, "/apply-template": lambda body: {"prompt": render(body)}}
    routes |= {"/v1/completions": complete, "/completion": complete}
    with serving(None, routes) as server, connect(server) as endpoint:
        assert kind(endpoint).score(WHERE) == (-1, 1)
    assert scored == [f"[Where?]{expected}"]


def test_azures_deployment_url_is_pointed_to_v1():
    with pytest.raises(InputError, match="/openai/v1"):
        read_address("http://localhost/openai/deployments/m?api-version=1", allow_remote=False)
    url = "http://localhost/openai/v1"
    assert read_address(url + "/", allow_remote=False).url == url


@pytest.mark.parametrize("value", ["effort=none", "[1]", '{"a": NaN}', '{"temperature": 1}', 3])
def test_request_fields_are_an_object_that_leaves_ours_alone(value):
    with pytest.raises(InputError, match=r"request_fields: .*(JSON object|set by unsay)"):
        Settings.checked({"request_fields": value})
