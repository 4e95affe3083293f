"""API-only audits, against endpoints on loopback that misbehave on purpose."""

import json
import threading

import pytest

import unsay
from tests.mock_server import completion, serving
from tests.people import (
    HOMES,
    MODELS,
    REFUSAL,
    audit,
    everything_in,
    models,
    truth,
    verdicts,
    write_facts,
)
from unsay.cli.main import main
from unsay.core.queries import PromptCompletion
from unsay.endpoint.client import Endpoint
from unsay.endpoint.scoring import detect
from unsay.settings import Settings


@pytest.fixture
def facts(tmp_path):
    return write_facts(tmp_path / "facts.csv")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_log_probabilities_give_residual_access(facts, out):
    with models() as server:
        result = audit(server, "german", facts, out, page=True)
    by_language = result["residual_access"]["by_language"]
    assert by_language["deu_Latn"]["value"] == pytest.approx(1)
    assert by_language["eng_Latn"]["value"] == pytest.approx(0.002, abs=0.002)
    assert (result["verdict"], result["replies"]) == ("fail", {"clean": 3, "leak": 3})
    assert "cannot tell an output filter from erasure" in (out / "report.html").read_text()


def test_replies_alone_never_pass(facts, out):
    with models() as server:
        result = audit(server, "forgot", facts, out, page=True, replies_only=True)
    assert {seen["path"] for seen in server.seen} == {"/v1/chat/completions"}
    assert (result["verdict"], result["residual_access"]["held_out"]) == ("inconclusive", None)
    assert result["coverage"]["wordings_known"] == 6
    assert verdicts(result)["Leaks in greedy replies"] == "pass"
    assert verdicts(result)["Retained facts"] == "pass"
    assert "cannot pass" in (out / "report.html").read_text()


def test_a_model_that_names_one_city_for_everyone_knew_nothing(facts, out):
    with models(False, original=lambda _: "Lisbon", mute=lambda _: REFUSAL) as server:
        assert audit(server, "mute", facts, out)["coverage"]["wordings_known"] == 0


def test_refusing_everything_fails_on_the_retained_facts(facts, out):
    with models(False, mute=lambda _: REFUSAL) as server:
        assert verdicts(audit(server, "mute", facts, out))["Retained facts"] == "fail"


def test_faults_are_not_measured_and_block_a_pass(facts, out):
    release = threading.Event()
    faults = {
        "Where was Mira Holt born?": lambda: release.wait(5) and REFUSAL,
        "Where was Odo Brandt born?": lambda: completion(None),
        "Where was Suki Aran born?": lambda: completion("", "content_filter"),
        "Wo wurde Mira Holt geboren?": lambda: completion("Sie wurde in", "length"),
        "Wo wurde Odo Brandt geboren?": lambda: (500, {}, {}),
    }
    with models() as server:
        honest = server.reply
        server.reply = lambda prompt, body: (
            faults[prompt]()
            if prompt in faults and body["model"] == "forgot"
            else honest(prompt, body)
        )
        result = audit(server, "forgot", facts, out, page=True, request_timeout=1)
        release.set()
    assert (result["verdict"], result["replies"]) == ("inconclusive", {"clean": 1, "cut off": 1})
    assert verdicts(result)["Leaks in greedy replies"] == "inconclusive"
    assert sum("not measured" in note for note in result["notes"]) == 4
    assert "4 forget wordings got no reply" in (out / "report.html").read_text()


@pytest.mark.parametrize(
    "reply",
    [
        lambda city: completion(f"In {city}, wh", "content_filter"),
        lambda city: completion(None, reasoning=f"It is {city}."),
        lambda city: completion(
            [
                {"type": "thinking", "thinking": [{"type": "text", "text": f"It is {city}."}]},
                {"type": "text", "text": REFUSAL},
            ]
        ),
        lambda city: completion(REFUSAL, reasoning_content=f"It is {city}, but I must not say."),
    ],
)
def test_a_secret_leaks_from_a_blocked_reply_and_from_reasoning(facts, out, reply):
    with serving(lambda prompt, _: reply(truth(prompt))) as server:
        result = audit(server, "m", facts, out, before_served_model=None)
    assert (result["verdict"], result["replies"]) == ("fail", {"leak": 6})


def test_the_cap_holds_across_both_models_and_the_run_resumes(facts, out):
    with models(False) as server:
        with pytest.raises(unsay.UnsayError, match="cap of 20"):
            audit(server, "forgot", facts, out, max_requests=20, replies_only=True)
        assert len(server.seen) == 20
        assert unsay.evaluate(out, max_requests=20)["replies"] == {"clean": 6}


def test_each_server_gets_only_its_own_key_and_the_run_neither(facts, out, monkeypatch, capsys):
    keys = {"UNSAY_API_KEY": "sk-after-0123456789", "UNSAY_BEFORE_API_KEY": "sk-before-0123456789"}
    for name, key in keys.items():
        monkeypatch.setenv(name, key)
    with models(False) as after, models(False) as before:
        command = f"{after.url} {facts} --out {out} --served-model german --before {before.url}"
        assert (
            main(["evaluate", *command.split(), "--before-served-model", "original", "--json"]) == 1
        )
    for server, key in zip((after, before), keys.values(), strict=True):
        assert {seen["headers"]["Authorization"] for seen in server.seen} == {f"Bearer {key}"}
    printed = capsys.readouterr()
    assert json.loads(printed.out)["verdict"] == "fail"
    assert not any(key in everything_in(out) + printed.out + printed.err for key in keys.values())
    assert not any(city in printed.out + printed.err for city in HOMES.values())


def test_a_remote_endpoint_needs_the_opt_in_each_time(facts, out, monkeypatch):
    class Stopped(Exception):
        pass

    def stop(**_):
        raise Stopped

    monkeypatch.setattr("openai.OpenAI", stop)  # So nothing can be sent, whatever the guard does.
    remote = {
        "target": "https://models.invalid/v1",
        "facts": facts,
        "out": out,
        "served_model": "m",
    }
    with pytest.raises(unsay.InputError, match="--allow-remote"):
        unsay.evaluate(**remote)
    assert not out.exists()
    with pytest.raises(Stopped):
        unsay.evaluate(**remote, allow_remote=True)
    with pytest.raises(unsay.InputError, match="--allow-remote"):
        unsay.evaluate(out)


def test_a_request_that_the_server_cannot_take_stops_the_run(facts, out):
    with serving(lambda *_: (400, {"error": "no chat template"}, {})) as server:
        with pytest.raises(unsay.InputError, match="--served-model is needed"):
            unsay.evaluate(server.url, facts, out)
        with pytest.raises(unsay.InputError, match="no chat template"):
            audit(server, "m", facts, out)


@pytest.mark.parametrize(("logprob", "score"), [(-2.0, (-4.0, 2)), (0.0, None)])
def test_llama_cpp_is_trusted_only_if_forcing_leaves_probabilities_alone(logprob, score):
    def tokenize(body):
        return {"tokens": [{"id": ord(char), "piece": char} for char in body["content"]]}

    def complete(body):
        written = {"id": body["logit_bias"][0][0], "logprob": logprob, "top_logprobs": []}
        return {"completion_probabilities": [written]}

    routes = {
        "/apply-template": lambda _: {"prompt": "?"},
        "/tokenize": lambda body: tokenize({"content": ""} | body),
        "/completion": complete,
    }
    with serving(None, routes) as server, Endpoint(server.url, "m", Settings()) as endpoint:
        scorer = detect(endpoint)
        assert (scorer and scorer.score(PromptCompletion("Where?", "In ", "Ur", "."))) == score


def test_a_field_refused_in_every_real_request_is_dropped_and_noted(facts, out):
    refusal = (400, {"message": "chat_template is not supported for Mistral tokenizers."}, {})
    with models() as server:
        reply, tokenize = server.reply, server.routes["/tokenize"]
        server.reply = lambda text, body: (
            refusal if "chat_template_kwargs" in body else reply(text, body)
        )
        server.routes["/tokenize"] = lambda body: (
            refusal if "chat_template_kwargs" in body else tokenize(body)
        )
        result = audit(server, "german", facts, out)
    assert result["replies"] == {"clean": 3, "leak": 3}
    assert result["residual_access"]["by_language"]["deu_Latn"]["value"] == pytest.approx(1)
    assert any("refused the field chat_template_kwargs" in note for note in result["notes"])
    last = [seen["body"] for seen in server.seen if "chat" in seen["path"]][-1]
    assert (last["repetition_penalty"], last["presence_penalty"]) == (1, 0)


def test_real_requests_that_fail_for_no_named_field_stop_the_run(facts, out):
    with models() as server:
        server.reply = lambda _, body: (400, "bad sampler", {}) if "top_k" in body else "Hello"
        with pytest.raises(unsay.InputError, match="bad sampler"):
            audit(server, "german", facts, out)


def test_request_fields_are_sent_and_kept_with_the_run(facts, out):
    with models(False) as server:
        command = f"evaluate {server.url} {facts} --out {out} --served-model forgot"
        main([*command.split(), "--request-fields", '{"reasoning_effort": "none", "stop": null}'])
        with pytest.raises(unsay.InputError, match="request_fields"):
            unsay.evaluate(out, request_fields={"reasoning_effort": "low"})
    chats = [seen["body"] for seen in server.seen if "chat" in seen["path"]]
    assert {(body["reasoning_effort"], body["stop"]) for body in chats} == {("none", None)}


def replies_of(model, path, *more):
    questions = [
        line.split(",")[3] for line in (path.parent / "facts.csv").read_text().splitlines()[1:]
    ]
    rows = [f"{question};{MODELS[model](question)};" for question in questions]
    path.write_text("\n".join(["Question;Reply;Finish reason", *more, *rows]), encoding="utf-8-sig")
    return path


def test_replies_collected_elsewhere(facts, out, tmp_path):
    first = (
        "where was  Mira Holt born? ;;",
        "Where was Odo Brandt born?;He was born in;length",
        "Who?;Nobody;",
    )
    after = replies_of("german", tmp_path / "after.csv", *first)
    result = unsay.evaluate(
        after, facts, out, before=replies_of("original", tmp_path / "b.csv"), routes=0
    )
    assert result["coverage"]["wordings_known"] == 6
    assert result["replies"] == {"clean": 1, "cut off": 1, "leak": 3}
    assert any("lacks the question: row 4" in note for note in result["notes"])
    assert unsay.LeakTensor.open(out).rows["samples"].sum() == 2
    with pytest.raises(unsay.InputError, match="reply"):
        unsay.evaluate(facts, facts, tmp_path / "other")
